"""`decide`: what the controller should record and hand out, given a run's plan.

`cycle.py` says what the method needs next. This adds when to hold back, and when to stop.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from massloop.governance.mandate import Service
from massloop.method.funds import Funds
from massloop.method.plan import Plan
from massloop.method.steps import Due
from massloop.state import budget, consent, decisions
from massloop.state.run import Run, Streak
from massloop.state.work import OpenWork
from massloop.v1 import events_pb2 as events
from massloop.v1.events_pb2 import ApprovalAwaited, ReserveReached, RunStopped

Halt = RunStopped | ApprovalAwaited | ReserveReached


@dataclass(frozen=True)
class Agenda:
    decisions: list[Due]
    work: list[OpenWork]


def decide(
    plan: Plan,
    free_slots: Mapping[Service, int],
    now_ms: int,
    apart: Mapping[Service, int] | None = None,
) -> Agenda:
    """The decisions that are due, and as much of each queue's head as slots and budget allow.

    `now_ms` is the time that these events will bear. Only a mandate's expiry depends on it.
    `apart` is how many suspects can each have a replica with no other; by default, all.
    """
    run = plan.run
    if not run.active:
        return Agenda([], [])
    if halt := halt_due(plan.refresh(), now_ms):
        return _only(run, halt)
    if not run.may_act(now_ms):
        return Agenda([], [])

    work: list[OpenWork] = []
    funds = Funds(plan)
    for service, queue in plan.queued.items():
        room = len(queue) if apart is None else apart.get(service, 0)
        for waiting in islice(_placeable(queue.values(), room), free_slots.get(service, 0)):
            if funds.take(waiting) is None:
                break
            work.append(waiting)
    due = [one for one, *_ in plan.decisions.values() if not isinstance(one.decision, RunStopped)]
    due = [one for one in due if one.decision is not funds.overreaching]
    if problem := next(_objections(run, due, work), ""):
        return _only(run, RunStopped(reason=events.STOP_REASON_FAILURES, detail=problem))
    return Agenda(due, work)


def _only(run: Run, halt: Halt) -> Agenda:
    return Agenda([Due(halt, run.generations[-1].number, run.sequence)], [])


def _objections(run: Run, due: list[Due], work: list[OpenWork]) -> Iterator[str]:
    """A strategy that breaks a rule would otherwise be refused for ever."""
    for one in due:
        if problem := decisions.objection(run, one.generation, one.decision):
            yield f"the method made a decision that is never allowed: {problem}"
    for waiting in work:
        generation = run.generations[waiting.generation]
        task = generation.held.get(waiting.work.scope)
        if problem := consent.to_work(run, generation, task, waiting.work, waiting.kind):
            yield f"the method asked for {waiting.work.id}, which is never allowed: {problem}"


def _placeable(queue: Iterable[OpenWork], suspects: int) -> Iterator[OpenWork]:
    for waiting in queue:
        suspects -= waiting.suspect
        if suspects >= 0 or not waiting.suspect:
            yield waiting


def halt_due(plan: Plan, now_ms: int) -> Halt | None:
    """Failures stop a run at once. Anything else lets the work in hand finish first."""
    run = plan.run
    if failure := budget.failure(run):
        worst = max(run.streaks.values(), key=lambda streak: streak.faults, default=Streak())
        example = worst.example if worst.detail in failure else ""
        return RunStopped(reason=events.STOP_REASON_FAILURES, detail=failure, example=example)
    if run.running:
        return None
    due = [one.decision for one, *_ in plan.decisions.values()]
    heads = [next(iter(queue.values())) for queue in plan.queued.values() if queue]
    stops = [decision for decision in due if isinstance(decision, RunStopped)]
    if not heads and len(stops) == len(due) and (stops or not run.waiting):
        return stops[0] if stops else RunStopped(reason=events.STOP_REASON_COMPLETED)
    if run.mandate.expired_at(now_ms):
        detail = f"the mandate expired at {run.mandate.limits.expires}"
        return RunStopped(reason=events.STOP_REASON_MANDATE_EXPIRED, detail=detail)
    if excess := run.mandate.forbids(run.settings):
        detail = f"the mandate no longer allows this run's {excess}"
        return RunStopped(reason=events.STOP_REASON_MANDATE_LIMIT, detail=detail)
    funds = Funds(plan)
    if len(stops) + (funds.overreaching is not None) < len(due):
        return None
    if funds.only_reserve_left(heads):
        return ReserveReached()
    if not heads:
        return None if run.blocked else ApprovalAwaited()
    if budget.out_of_time(run):
        detail = f"the run has used its budget.hours of {run.settings.budget.hours:g}"
        return RunStopped(reason=events.STOP_REASON_TIME_BUDGET, detail=detail)
    stops_for = [_out_of_funds(run, funds, head) for head in heads]
    return stops_for[0] if all(stops_for) else None


def _out_of_funds(run: Run, funds: Funds, head: OpenWork) -> RunStopped | None:
    """What other runs have merely reserved may yet come free, so it stops nothing."""
    needed, limits = funds.least(head), run.settings.budget
    for reason, name, limit, spent in (
        (
            events.STOP_REASON_MANDATE_LIMIT,
            "the mandate's",
            run.mandate.limits.tokens,
            run.state.tokens_spent,
        ),
        (events.STOP_REASON_TOKEN_BUDGET, "budget.tokens", limits.tokens, funds.spent.tokens),
    ):
        if needed.tokens and limit and needed.tokens > limit - spent:
            detail = (
                f"{spent:,.0f} of {name} {limit:,} are spent, and the next step may take "
                f"{needed.tokens:,.0f}"
            )
            return RunStopped(reason=reason, detail=detail)
    if needed.tokens and limits.cost and needed.cost > funds.left.cost:
        share = funds.spent.cost / limits.cost
        detail = (
            f"{share:.0%} of budget.cost is spent, and the next step may take more than the rest"
        )
        return RunStopped(reason=events.STOP_REASON_COST_BUDGET, detail=detail)
    return None
