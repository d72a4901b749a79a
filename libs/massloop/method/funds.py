"""Planning within a budget: what each piece of work may use, and what is kept for measuring.

An attempt makes no call that could pass its reservation, and the reservations never add up to more
than is left. So a limit holds whatever the estimates here are worth: one that is too low costs a
second attempt, and one that is too high keeps work waiting.
"""

import math
from collections.abc import Iterable

from massloop.domain.settings import Settings
from massloop.domain.workload import SEARCHING, Amount, Size, amount_of, total
from massloop.method.plan import Plan
from massloop.state import budget, outlook
from massloop.state.run import Run
from massloop.state.task_state import SHARED
from massloop.state.work import ROLE_FOR, OpenWork, model_key
from massloop.v1.events_pb2 import CycleOpened, IncumbentChosen

MARGIN = 1.15
"""On the reserve, since the rows that measure may be longer than those seen so far."""
_WITHIN_REACH = 0.8
"""With less than this share of the reserve left, closing a search would not let the run finish."""
_FIRST_CALL = 256
_READ_PER_WRITTEN = 20
"""An agent with tools reads its whole conversation again at each turn."""
_PROMPT = 8_192
_CANARY = Size(1_000, 32)
"""The few short calls that show a trained adapter to have an effect."""


def most_output(settings: Settings, kind: str) -> int:
    """The output tokens that one piece of work is allowed, a judge's retries aside."""
    if kind == "episode":
        return settings.episode.max_tokens
    if kind == "verdict":
        return settings.judge.max_tokens * (2 if settings.judge.both_orders else 1)
    if kind == "likelihood":
        return _FIRST_CALL
    return settings.search.max_tokens if kind == "proposal" else 0


class Funds:
    """What a run can still promise, as its plan stands. Make one anew after any event."""

    def __init__(self, plan: Plan) -> None:
        run = self._run = plan.run
        limits = run.settings.budget
        self.spent = budget.spent(run) + _untold(run)
        self.left = Amount(limits.tokens or math.inf, limits.cost or math.inf) + self.spent * -1
        shared = (run.mandate.limits.tokens or math.inf) - run.state.tokens_spent
        self._free = Amount(
            min(self.left.tokens - run.reserved, shared - run.state.reserved),
            self.left.cost - (budget.reserved_cost(run) if limits.cost else 0),
        )
        self._promised = Amount()
        self._held = len(run.running)
        self._reserve: Amount | None = None
        self.overreaching: CycleOpened | IncumbentChosen | None = None
        """A decision that is due, after which the run could not pay for its measurement."""
        if (limits.tokens or limits.cost) and not (run.reserve_reached or run.waiting):
            self._plan_reserve(plan)

    def take(self, waiting: OpenWork) -> Amount | None:
        """Its reservation, or None if it must wait."""
        run = self._run
        if budget.out_of_time(run):
            return None
        if waiting.kind not in ROLE_FOR:
            fixed = self.least(waiting)
            if fixed.tokens and not _fits(fixed + self._promised, self._free):
                return None
            self._promised += fixed
            return fixed
        free, wanted = self._free_for(waiting), self._amount(waiting, _wanted(run, waiting))
        # Work that has the run to itself may try with less.
        if not _fits(wanted if self._held else self.least(waiting), free):
            return None
        # While there is plenty, each gets far more than it is likely to need.
        parts = 2 * (run.settings.executors.slots + self._held)
        tokens = math.floor(_portion(wanted.tokens, free.tokens, parts))
        cost = _portion(wanted.cost, free.cost, parts) if run.settings.budget.cost else 0
        self._promised += Amount(tokens, cost)
        self._held += 1
        return Amount(tokens, cost)

    def least(self, waiting: OpenWork) -> Amount:
        """With less than this it is not worth handing out."""
        if waiting.kind not in ROLE_FOR:
            return self._amount(waiting, _CANARY) if waiting.kind == "training" else Amount()
        run = self._run
        if waiting.needs:
            size = Size(waiting.needs.input, waiting.needs.output)
        elif used := run.used.get(run.activity_of(waiting)):
            size = Size(math.ceil(used.mean.input) or 1, math.ceil(used.mean.output))
        else:
            size = Size(0, min(most_output(run.settings, waiting.kind), _FIRST_CALL))
        return self._amount(waiting, size)

    def only_reserve_left(self, heads: Iterable[OpenWork]) -> bool:
        """Whether the next piece of search, or the next decision, would take from the reserve."""
        if (reserve := self._reserve) is None:
            return self.overreaching is not None
        searching = (head for head in heads if self._searches(head))
        short = any(not _fits(self.least(head) + reserve, self.left) for head in searching)
        return short or self.overreaching is not None

    def _free_for(self, waiting: OpenWork) -> Amount:
        free = self._free + self._promised * -1
        if self._reserve is None or not self._searches(waiting):
            return free
        run = self._run
        kept = self._reserve + self._promised + Amount(run.reserved)
        own = self.left.tokens - kept.tokens
        return Amount(min(free.tokens, own), free.cost - self._reserve.cost)

    def _searches(self, waiting: OpenWork) -> bool:
        return waiting.kind in ROLE_FOR and self._run.activity_of(waiting) in SEARCHING

    def _amount(self, waiting: OpenWork, size: Size) -> Amount:
        settings = self._run.settings
        return amount_of(settings, model_key(settings, waiting.work), size)

    def _plan_reserve(self, plan: Plan) -> None:
        run, latest = self._run, self._run.generations[-1]
        due = [one.decision for one, *_ in plan.decisions.values()]
        if latest.outcome:
            opening = next((one for one in due if isinstance(one, CycleOpened)), None)
            needed = reserve(run, cycles=1) if opening and latest.number else None
            self.overreaching = opening if needed and not _fits(needed, self.left) else None
            return
        shared = latest.held.get(SHARED)
        if not _can_close(run) or (needed := reserve(run)) is None:
            return
        if not _fits(needed * (_WITHIN_REACH / MARGIN), self.left):
            return
        self._reserve = needed
        for chosen in due if shared else ():
            if isinstance(chosen, IncumbentChosen) and shared and chosen.task_id == SHARED:
                new = chosen.workflow != shared.incumbent.workflow
                dearer = reserve(run, chosen.workflow) if new else None
                if dearer and dearer != needed and not _fits(dearer, self.left):
                    self.overreaching = chosen


def reserve(run: Run, workflow: str | None = None, cycles: int = 0) -> Amount | None:
    """What it takes to finish with no more search, and to do the same in so many more cycles.

    `workflow` is in place of a shared search's best so far. None while no episode has finished.
    """
    if (sizes := outlook.sizes_seen(run)) is None:
        return None
    if not cycles and (shared := run.generations[-1].held.get(SHARED)):
        best = outlook.size_of(run, shared.incumbent.workflow if workflow is None else workflow)
        sizes["collection"] = best or sizes["baseline"]
        if not run.settings.training.enabled:
            sizes["measurement"] = sizes["collection"]
    work = outlook.work_left(run)
    for _ in range(cycles):
        work += outlook.work_of_a_cycle(run)
    ahead = {activity: count for activity, count in work.items() if activity not in SEARCHING}
    # The last call must find room for the most that it could take, not only for what it will.
    size = sizes["measurement"]
    last = Size(3 * min(size.input, _PROMPT) + _FIRST_CALL, size.output + _FIRST_CALL)
    slack = total(run.settings, {"measurement": 1}, {"measurement": last})
    slack += amount_of(run.settings, "model", _CANARY) * run.settings.training.enabled
    return total(run.settings, ahead, sizes) * MARGIN + slack


def _can_close(run: Run) -> bool:
    """Whether a search is open, and each has a best so far to go on with."""
    latest = run.generations[-1]
    if not outlook.is_searching(latest):
        return False
    if shared := latest.held.get(SHARED):
        return bool(shared.incumbent.workflow) or not run.settings.training.enabled
    return all(task.search or task.incumbent.workflow for task in latest.held.values())


def _wanted(run: Run, waiting: OpenWork) -> Size:
    """Enough that it is unlikely to need a second attempt."""
    most = most_output(run.settings, waiting.kind)
    if used := run.used.get(run.activity_of(waiting)):
        # A prompt is bounded by its bytes, of which there are about four to a token.
        read = 2 * used.largest.input + 3 * min(used.mean.input, _PROMPT) + _FIRST_CALL
        size = Size(math.ceil(read), min(2 * used.largest.output + _FIRST_CALL, most))
    else:
        turns = waiting.kind == "episode" and (run.settings.episode.tools or run.settings.agent)
        size = Size(most * _READ_PER_WRITTEN if turns else 0, most)
    if needs := waiting.needs:
        return Size(max(size.input, 2 * needs.input), max(size.output, 2 * needs.output))
    return size


def _untold(run: Run) -> Amount:
    """An attempt that was cut off is taken to have used as much as a whole one."""
    sizes = outlook.sizes_seen(run) if run.cut_off else None
    return total(run.settings, run.cut_off, sizes) if sizes else Amount()


def _fits(amount: Amount, room: Amount) -> bool:
    return amount.tokens <= room.tokens and amount.cost <= room.cost


def _portion(wanted: float, free: float, parts: int) -> float:
    return wanted if free == math.inf else min(max(wanted, free / parts), free)
