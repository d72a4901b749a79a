"""`decide`: what the controller should record and hand out, given a run's state.

`method.py` says what the method needs next. `evolve` keeps its answers in the state, so the cost of
a decision does not grow with the log. What is added here is when to hold back, and when to stop.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from massloop.domain.settings import Settings
from massloop.governance.mandate import Service
from massloop.state.run import Run
from massloop.state.steps import Due, OpenWork
from massloop.v1 import events_pb2 as events
from massloop.v1.events_pb2 import RunStopped

_MS_PER_HOUR = 3_600_000


@dataclass(frozen=True)
class Agenda:
    decisions: list[Due]
    work: list[OpenWork]


def decide(
    run: Run,
    free_slots: Mapping[Service, int],
    now_ms: int,
    apart: Mapping[Service, int] | None = None,
) -> Agenda:
    """The decisions that are due, and as much of each queue's head as slots and budget allow.

    `now_ms` is the time that these events will bear. Only a mandate's expiry depends on it.
    `apart` is how many suspects can each have a replica with no other; by default, all.
    """
    if not run.active:
        return Agenda([], [])
    if stop := stop_due(run, now_ms):
        return Agenda([Due(stop, run.generations[-1].number, run.sequence)], [])
    if not run.may_act(now_ms):
        return Agenda([], [])

    work: list[OpenWork] = []
    promised = 0
    for service, queue in run.queued.items():
        room = len(queue) if apart is None else apart.get(service, 0)
        for waiting in islice(_placeable(queue.values(), room), free_slots.get(service, 0)):
            if not affordable(run, waiting, promised):
                break
            promised += reservation(run, waiting)
            work.append(waiting)
    decisions = [due for due in run.decisions.values() if not isinstance(due.decision, RunStopped)]
    return Agenda(decisions, work)


def _placeable(queue: Iterable[OpenWork], suspects: int) -> Iterator[OpenWork]:
    for waiting in queue:
        suspects -= waiting.suspect
        if suspects >= 0 or not waiting.suspect:
            yield waiting


def stop_due(run: Run, now_ms: int) -> RunStopped | None:
    """Failures stop a run at once. Anything else lets the work in hand finish first."""
    if failure := _failure(run):
        return RunStopped(reason=events.STOP_REASON_FAILURES, detail=failure)
    decisions = [due.decision for due in run.decisions.values()]
    heads = [next(iter(queue.values())) for queue in run.queued.values() if queue]
    stops = [decision for decision in decisions if isinstance(decision, RunStopped)]
    if run.running:
        return None
    if not heads and len(stops) == len(decisions) and (stops or not run.waiting):
        return stops[0] if stops else RunStopped(reason=events.STOP_REASON_COMPLETED)
    if run.mandate.expired_at(now_ms):
        detail = f"the mandate expired at {run.mandate.limits.expires}"
        return RunStopped(reason=events.STOP_REASON_MANDATE_EXPIRED, detail=detail)
    if excess := run.mandate.forbids(run.settings):
        detail = f"the mandate no longer allows this run's {excess}"
        return RunStopped(reason=events.STOP_REASON_MANDATE_LIMIT, detail=detail)
    if not heads or len(stops) < len(decisions):
        return None
    if _out_of_time(run):
        detail = f"the run has used its budget.hours of {run.settings.budget.hours:g}"
        return RunStopped(reason=events.STOP_REASON_TIME_BUDGET, detail=detail)
    return _out_of_tokens(run, min(reservation(run, head) for head in heads))


def _out_of_tokens(run: Run, needed: int) -> RunStopped | None:
    """What other runs have merely reserved may yet come free, so it stops nothing."""
    for reason, name, limit, spent in (
        (
            events.STOP_REASON_MANDATE_LIMIT,
            "the mandate's",
            run.mandate.limits.tokens,
            run.state.tokens_spent,
        ),
        (
            events.STOP_REASON_TOKEN_BUDGET,
            "budget.tokens",
            run.settings.budget.tokens,
            run.tokens_spent,
        ),
    ):
        if needed and limit and spent + needed > limit:
            detail = (
                f"{spent:,} of {name} {limit:,} are spent, and the next step may take {needed:,}"
            )
            return RunStopped(reason=reason, detail=detail)
    return None


def most_output(settings: Settings, kind: str) -> int:
    """The output tokens that one piece of work is allowed, a judge's retries aside."""
    if kind == "episode":
        return settings.episode.max_tokens
    if kind == "verdict":
        return settings.judge.max_tokens * (2 if settings.judge.both_orders else 1)
    return settings.search.max_tokens if kind == "proposal" else 0


def reservation(run: Run, waiting: OpenWork) -> int:
    """All that the work may write, and as much input as its kind has taken on average."""
    kind = waiting.kind
    output = most_output(run.settings, kind)
    return output and output + run.input_by_kind[kind] // (run.finished[kind] or 1)


def affordable(run: Run, waiting: OpenWork, promised: int = 0) -> bool:
    state = run.state
    for limit, pool in ((run.settings.budget.tokens, run), (state.terms.limits.tokens, state)):
        needed = limit and reservation(run, waiting)
        if limit and needed and pool.tokens_spent + pool.reserved + promised + needed > limit:
            return False
    return not _out_of_time(run)


def _out_of_time(run: Run) -> bool:
    hours = run.settings.budget.hours
    return hours is not None and run.running_ms >= hours * _MS_PER_HOUR


def _failure(run: Run) -> str:
    if run.fatal:
        return run.fatal
    limits = run.settings.limits
    for service, streak in run.streaks.items():
        if streak.faults >= limits.failures_in_a_row:
            return f"the {service} failed {streak.faults} times in a row, last: {streak.detail}"
        seconds = (streak.last_ms - streak.outage_since_ms) / 1000
        if streak.outages and seconds >= limits.outage_seconds:
            return f"the {service} waited out an outage for {seconds:.0f} s: {streak.detail}"
    return ""
