"""The means by which a strategy asks for work.

A strategy is a generator. It yields what is due, and `yield from` on a method below gives that
work's result, or None while there is none. It is run again whenever its track changes.
"""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from google.protobuf.message import Message

from massloop.domain.documents import derive_seed
from massloop.domain.method_settings import SearchSettings
from massloop.domain.model_settings import Role
from massloop.domain.settings import Settings
from massloop.governance.mandate import GrantedTask, Service
from massloop.state.generation import Generation
from massloop.state.run import Run
from massloop.state.steps import WAIT, Barrier, Step
from massloop.state.task_state import Rollout, TaskState
from massloop.v1.results_pb2 import (
    OUTCOME_SET_ASIDE,
    EpisodeFinished,
    EpisodeInspected,
    Pair,
    VerdictReached,
)
from massloop.v1.work_pb2 import EpisodeWork, InspectionWork, VerdictWork, Weights, Work

T = TypeVar("T")
M = TypeVar("M", bound=Message)
Asks = Generator[Step, None, T | None]


def exhaust(asking: Asks[T]) -> tuple[list[Step], T | None]:
    """All that a strategy asks for, and what it returns."""
    steps = []
    try:
        while True:
            steps.append(next(asking))
    except StopIteration as end:
        return steps, end.value


def work_id(generation: int, task_id: str, label: str) -> str:
    return "/".join(part for part in (f"g{generation}", task_id, label) if part)


@dataclass(slots=True)
class TaskCycle:
    run: Run
    generation: Generation
    track: TaskState
    subject: GrantedTask | None = None

    @property
    def task(self) -> GrantedTask:
        return self.subject or self.track.task

    def on(self, task: GrantedTask) -> "TaskCycle":
        """For a shared search: the same cycle, asking for work on another task."""
        return replace(self, subject=task)

    @property
    def search(self) -> SearchSettings:
        return self.generation.search or self.settings.search

    @property
    def settings(self) -> Settings:
        return self.run.settings

    def id(self, label: str) -> str:
        return f"g{self.generation.number}/{self.track.id}/{label}"

    def weights(self, role: Role) -> Weights | None:
        return None if self.settings.other_model(role) else self.generation.parent

    def result(self, label: str, kind: type[M]) -> M | None:
        result = self.track.results.get(self.id(label))
        return result if isinstance(result, kind) else None

    def _is_open(self, label: str, service: Service) -> bool:
        """Whether it has been asked for already, so that it need not be built again."""
        name = self.id(label)
        return name in self.run.running or name in self.run.queued.get(service, ())

    def barrier(self, labels: Iterable[str]) -> Barrier:
        """A last step that spares running the strategy again until all of these have results."""
        return Barrier({*map(self.id, labels)} - self.track.results.keys())

    def ask(self, label: str, work: Work) -> Work:
        work.id = self.id(label)
        work.task_id, work.task = self.task.id, self.task.task
        work.seed = work.seed or derive_seed(self.settings.seed, work.id)
        return work

    def play(self, label: str, workflow: str) -> Asks[Rollout]:
        """An episode for the loop, which learns only whether it was disqualified."""
        return self.episode(label, workflow, self.weights("executor"), self.task.guarded)

    def episode(
        self, label: str, workflow: str, weights: Weights | None, inspect: bool
    ) -> Asks[Rollout]:
        if self.id(label) in self.track.results or self._is_open(label, "executor"):
            return self._outcome(label, inspect)
        work = Work(weights=weights, episode=EpisodeWork(workflow=workflow))
        return self.perform(label, work, inspect)

    def perform(self, label: str, work: Work, inspect: bool) -> Asks[Rollout]:
        if self.id(label) in self.track.results or self._is_open(label, "executor"):
            return (yield from self._outcome(label, inspect))
        yield self.ask(label, work)
        return None

    def _outcome(self, label: str, inspect: bool) -> Asks[Rollout]:
        name = self.id(label)
        episode = self.track.results.get(name)
        if not isinstance(episode, EpisodeFinished):
            yield WAIT
            return None
        inspection = self._inspection(name)
        inspect = inspect and episode.outcome != OUTCOME_SET_ASIDE
        if inspect and self.task.sealed and inspection is None:
            checks = InspectionWork(
                sealed=self.task.sealed, episode=name, workspace=episode.workspace
            )
            yield self.ask(f"{label}-inspection", Work(inspection=checks))
            return None
        return Rollout(name, episode, inspection)

    def played(self, episode_id: str) -> Rollout:
        """An episode that is known to have finished."""
        episode = self.track.results[episode_id]
        assert isinstance(episode, EpisodeFinished)
        return Rollout(episode_id, episode, self._inspection(episode_id))

    def _inspection(self, episode_id: str) -> EpisodeInspected | None:
        found = self.track.results.get(f"{episode_id}-inspection")
        return found if isinstance(found, EpisodeInspected) else None

    def judge(
        self, label: str, a: Rollout, b: Rollout, by: Work | None = None
    ) -> Asks[VerdictReached]:
        """`by` has the weights or the panelist, if it is not the loop's judge."""
        verdict = self.result(label, VerdictReached)
        if verdict is None and self._is_open(label, "evaluator"):
            yield WAIT
        elif verdict is None:
            pair = VerdictWork(pair=Pair(a=a.id, b=b.id), a=a.episode.episode, b=b.episode.episode)
            work = by or Work(weights=self.weights("evaluator"))
            work.verdict.CopyFrom(pair)
            yield self.ask(label, work)
        return verdict
