"""What pages know of a run. The follower makes a new one when the run moves, and none changes."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from massloop.analysis.series import Series
from massloop.state.events import enum_word
from massloop.state.generation import Generation
from massloop.state.run import Run
from massloop.state.work import kind_of
from massloop.v1.work_pb2 import TrialResult
from massloop.views.documents import MandateStatus, RunStatus
from massloop_console.index.moments import Moment, Stages
from massloop_console.index.store import SPAN, Fact, Store
from massloop_console.index.tags import about_work

_SHOWN_WORK = 8


class TaskRow(NamedTuple):
    """One task in one generation."""

    id: str
    split: str
    task: str
    first_workflow: str
    workflow: str
    rounds: int
    searched: bool
    against_bare: str
    chosen: int | None
    measured: str
    scores: dict[str, float]
    done: bool


@dataclass(frozen=True)
class TaskRows:
    by_id: dict[str, TaskRow]
    searched: list[TaskRow]
    measured: list[TaskRow]

    @classmethod
    def of(cls, generation: Generation) -> "TaskRows":
        rows = [
            TaskRow(
                id=name,
                split=track.task.split,
                task=track.task.task,
                first_workflow=track.first_workflow,
                workflow=(track.search or track.incumbent).workflow,
                rounds=track.rounds,
                searched=track.search is not None,
                against_bare=enum_word(TrialResult, track.search.against_bare)
                if track.search
                else "",
                chosen=len(track.chosen.train) if track.chosen else None,
                measured=track.measured.id if track.measured else "",
                scores=dict(track.scores),
                done=track.done,
            )
            for name, track in generation.task_states.items()
        ]
        searched = {row.id: row for row in rows if row.split == "train" and generation.number}
        measured = [row for row in rows if row.id not in searched]
        return cls({row.id: row for row in rows}, list(searched.values()), measured)


class Load(NamedTuple):
    service: str
    running: int
    replicas: int


class InHand(NamedTuple):
    id: str
    kind: str
    replica: str
    attempt: int


def loads_of(run: Run) -> list[Load]:
    running = Counter(held.service for held in run.running.values())
    places = {(held.service, held.replica) for held in run.running.values()}
    replicas = Counter(service for service, _ in places)
    return [Load(name, count, replicas[name]) for name, count in running.items()]


def in_hand(run: Run) -> list[InHand]:
    """The work that has been running longest."""
    return [
        InHand(held.work.id, kind_of(held.work), held.replica, held.attempt)
        for held in islice(run.running.values(), _SHOWN_WORK)
    ]


@dataclass(frozen=True)
class MandateView:
    status: MandateStatus
    store: Store
    base: int
    set_aside: int
    halted: str

    def event(self, sequence: int) -> Fact:
        return self.store.between(self.base + sequence - 1, self.base + sequence + 1, 1)[0]

    def search(self, text: str, filters: list[str], before: int, limit: int) -> list[Fact]:
        # As a phrase, an id such as task-1 would be sought among all that have both its words.
        tasks = [word for word in text.split() if word in self._ids_of_several_words]
        rest = " ".join(word for word in text.split() if word not in tasks)
        filters = [*filters, *(f"/{task}" for task in tasks)]
        return self.store.matching(rest, filters, self.base, self.base + before, limit)

    @cached_property
    def _ids_of_several_words(self) -> frozenset[str]:
        return frozenset(task.id for task in self.status.terms.tasks if not task.id.isalnum())


@dataclass(frozen=True)
class RunView:
    status: RunStatus
    store: Store
    number: int
    base: int
    first: int
    """The sequence number of its start."""
    own_from: int
    """Its first generation that is not inherited whole."""
    last_ms: int
    loads: list[Load]
    in_hand: list[InHand]
    waiting: frozenset[str]
    task_states: list[TaskRows]
    series: list[Series]
    stages: Stages

    @property
    def id(self) -> str:
        return self.status.run

    def tagged(self, tag: str, limit: int = -1, before: int = SPAN) -> list[Fact]:
        """Its own events and those that it inherits, newest first."""
        return self.store.tagged(self.number, tag, self.base + before, limit)

    def work(self, id: str) -> list[Fact]:
        """All that happened to a piece of work, oldest first."""
        return self.tagged(about_work(id))[::-1]

    def moment(self, sequence: int) -> Moment | None:
        found = self.store.moment(self.number, self.base + sequence)
        return Moment(*json.loads(found)) if found else None


def last_of(facts: list[Fact], kind: str, work: str = "") -> Fact | None:
    fitting = (f for f in reversed(facts) if f.type == kind and work in ("", f.event.attempt.work))
    return next(fitting, None)
