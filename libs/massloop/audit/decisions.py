"""The audit's second pass: the controller's decisions, computed again where this build can."""

from collections import Counter
from dataclasses import dataclass, field

from massloop.audit.report import Caveats, Findings
from massloop.errors import InputError
from massloop.method.decide import halt_due
from massloop.method.plan import Plan
from massloop.method.version import is_same
from massloop.state.run import Run
from massloop.v1 import events_pb2 as events
from massloop.v1.events_pb2 import Event

_CONCLUSIONS = (
    events.STOP_REASON_COMPLETED,
    events.STOP_REASON_NO_DATA,
    events.STOP_REASON_NOTHING_USABLE,
    events.STOP_REASON_ADAPTER_UNCHANGED,
    events.STOP_REASON_SEALED_CHECK,
)
"""The other stops, like a pause, only hold a run back until it is resumed."""


@dataclass
class DecisionCheck:
    """For one mandate. Show it each event `before` and `after` it is applied."""

    problems: Findings
    caveats: Caveats
    checked: Counter[str]
    _plans: dict[str, Plan] = field(default_factory=dict)
    _known: dict[tuple[str, str], bool] = field(default_factory=dict)
    """By run and version: whether this build has that method."""

    def before(self, event: Event, run: Run) -> None:
        if event.emitter != "controller" or not (method := event.method):
            return
        if (known := self._known.get((run.id, method))) is None:
            known = self._known[run.id, method] = self._has(run, method)
        if not known:
            self._plans.pop(run.id, None)
            self.checked["decisions_unchecked"] += 1
            return
        plan = self._plans.get(run.id) or self._plans.setdefault(run.id, Plan(run))
        if problem := _wrong(plan, event):
            self._fault(
                run, f"{problem} is rightly signed, but is not what the method decides here"
            )
        self.checked["decisions"] += 1

    def after(self, event: Event) -> None:
        if plan := self._plans.get(event.run):
            plan.note(event)
        if event.emitter == "principal" or event.HasField("run_stopped"):
            self._plans.clear()

    def _fault(self, run: Run, message: str) -> None:
        self.problems.add(run.state.id, run.state.sequence + 1, message)

    def _has(self, run: Run, method: str) -> bool:
        try:
            ours = Plan(run).version
            cause = f"this build's is {ours}"
        except InputError as error:
            ours, cause = "", str(error)
        if not (known := is_same(method, ours)):
            self.caveats.skip(
                "decisions by another version of the method",
                run.state.id,
                run.state.sequence + 1,
                f"run {run.id}'s decisions by method {method} were not computed again: {cause}. "
                f"massloop {method.partition('+')[0]} can, as it was built for that run",
            )
        return known


def _wrong(plan: Plan, event: Event) -> str:
    """What the event decides, if the method does not."""
    kind = event.WhichOneof("payload") or ""
    if kind == "work_assigned":
        work = event.work_assigned.work
        return "" if plan.is_due(event.generation, work) else f"the assignment of {work.id}"
    if kind == "reserve_reached":
        due = halt_due(plan.refresh(), event.time_ms) == event.reserve_reached
        return "" if due else "the early end of the search"
    if kind == "run_stopped" and event.run_stopped.reason in _CONCLUSIONS:
        return "" if halt_due(plan.refresh(), event.time_ms) == event.run_stopped else "the stop"
    if kind in ("run_stopped", "approval_awaited"):
        return ""
    return "" if plan.is_due(event.generation, getattr(event, kind)) else f"the {kind}"
