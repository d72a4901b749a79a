"""A run's plan: what the method asks for now. It is never stored, and can be made anew at any time.

The method is asked again only about the tasks that events have touched, so a decision costs the
same however large the run is.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from google.protobuf.message import Message

from massloop.governance.mandate import Service
from massloop.method.cycle import run_steps, task_steps
from massloop.method.judging.judge_tests import examiners, is_part_of_test
from massloop.method.queue import Queue
from massloop.method.search.registry import strategy_named
from massloop.method.steps import Decision, Due, Step, Wait
from massloop.method.task_cycle import TaskCycle
from massloop.method.version import planner_version
from massloop.state.run import Run
from massloop.state.task_state import SHARED
from massloop.state.work import OpenWork
from massloop.v1.events_pb2 import Event, RunStopped
from massloop.v1.work_pb2 import Work

Scope = tuple[int, str]
"""A generation's number, and one of its tasks."""
RUN: Scope = (0, "")
"""The scope of all that is about no one task."""
_WIDE = 8
"""Asking about a task costs as much as its round is wide. So in a wide round it is asked again only
once a result has come for every so many pieces that are still open."""


class Plan:
    """Tell it of each of the run's events with `note`, and `refresh` it before reading it."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.queued: defaultdict[Service, Queue] = defaultdict(Queue)
        self.decisions: dict[Scope, list[Due]] = {}
        """The first is the one to record. Any of the others would be right too."""
        self._open: dict[str, OpenWork] = {}
        """Work that is due, whether queued or in hand."""
        self._width, self._results = Counter[Scope](), Counter[Scope]()
        """How much work is open, and how much has ended since the method was asked."""
        self._stale: dict[Scope, None] = {}
        self._forget()

    @property
    def version(self) -> str:
        search = self.run.generations[-1].search or self.run.settings.search
        return planner_version(type(strategy_named(search.strategy)))

    def unassigned(self) -> Iterator[OpenWork]:
        return (waiting for queue in self.queued.values() for waiting in queue.values())

    def is_due(self, generation: int, step: Message) -> bool:
        """Whether the method asks for this very work or decision. It needs no `refresh`."""
        if isinstance(step, Work):
            if step.id not in self._open:
                self._ask(_scope(generation, step.scope))
            due = self._open.get(step.id)
            return due is not None and (due.generation, due.work) == (generation, step)
        self._ask(scope := _scope(generation, getattr(step, "task_id", "")))
        made = self.decisions.get(scope, ())
        return any((one.generation, one.decision) == (generation, step) for one in made)

    def refresh(self) -> "Plan":
        if not self.run.running:
            self._stale.update(dict.fromkeys(self._results))
        for scope in list(self._stale):
            self._ask(scope)
        return self

    def note(self, event: Event) -> None:
        """Just after the state has accepted it."""
        run = self.run
        if run.revised == run.sequence:
            self._forget()
        elif held := run.state.work:
            self._note_attempt(held)
            if held.work.id not in run.running and is_part_of_test(held.work):
                self._touch_examiners()
        elif event.method:
            self._note_decision(event)
        elif event.emitter == "approver":
            self._touch_all()

    def _note_attempt(self, held: OpenWork) -> None:
        name, run = held.work.id, self.run
        scope, due = _scope(held.generation, held.work.scope), self._open.get(name)
        if name in run.running:
            self.queued[held.service].pop(name, None)
        elif name in run.interrupted:
            if due:
                self._queue(due.work, due.generation)
        elif due:
            del self._open[name]
            self._width[scope] -= 1
            self._results[scope] += 1
            if self._results[scope] * _WIDE >= self._width[scope]:
                self._stale[scope] = None
        else:
            self._stale[scope] = None

    def _note_decision(self, event: Event) -> None:
        kind = event.WhichOneof("payload") or ""
        name = getattr(getattr(event, kind), "task_id", "")
        self._stale[_scope(event.generation, name)] = self._stale[RUN] = None
        if kind in ("cycle_opened", "judge_tested", "measurement_opened") or (kind, name) == (
            "search_closed",
            SHARED,
        ):
            self._touch_all()
        elif kind == "task_finished" and self._width[event.generation, name]:
            self._forget()  # Another version of the method has finished it sooner.
        elif kind in ("incumbent_chosen", "search_closed"):
            self._touch_examiners()

    def _touch_examiners(self) -> None:
        """The judge's test is the one thing that several tasks do together."""
        latest = self.run.generations[-1]
        self._stale.update({(latest.number, task.id): None for task in examiners(latest)})
        self._stale[RUN] = None

    def _forget(self) -> None:
        for known in (
            self.queued,
            self.decisions,
            self._open,
            self._width,
            self._results,
            self._stale,
        ):
            known.clear()
        self._touch_all()

    def _touch_all(self) -> None:
        for generation in self.run.generations:
            if generation.live and generation.unfinished.total():
                unfinished = (task for task in generation.held.values() if not task.done)
                self._stale.update({(generation.number, task.id): None for task in unfinished})
        self._stale[RUN] = None

    def _ask(self, scope: Scope) -> None:
        run, (number, name) = self.run, scope
        steps: Iterable[Step] = ()
        if scope == RUN:
            number, steps = run_steps(run)
        elif number < len(run.generations) and (task := run.generations[number].open_task(name)):
            steps = task_steps(TaskCycle(run, run.generations[number], task, self._open))
        decisions: list[Decision] = []
        for step in steps:
            if isinstance(step, Work):
                if step.id not in self._open:
                    self._queue(step, number)
                    self._width[scope] += 1
            elif not isinstance(step, Wait):
                decisions.append(step)
        self.decisions.pop(scope, None)
        if decisions:
            latest = len(run.generations) - 1
            self.decisions[scope] = [
                Due(one, latest if isinstance(one, RunStopped) else number, run.sequence)
                for one in decisions
            ]
        self._stale.pop(scope, None)
        self._results.pop(scope, None)
        if not self._width[scope]:
            del self._width[scope]

    def _queue(self, work: Work, generation: int) -> None:
        run, name = self.run, work.id
        waiting = self._open[name] = OpenWork.of(
            work, generation, run.sequence, run.interrupted.get(name)
        )
        if name not in run.running:
            self.queued[waiting.service][name] = waiting


def _scope(generation: int, task_id: str) -> Scope:
    return (generation, task_id) if task_id else RUN
