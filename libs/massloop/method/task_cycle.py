"""The means by which a strategy asks for work.

A strategy is a generator. It yields what is due, and `yield from` on a method below gives that
work's result, or None while there is none. It is run again whenever its task has news.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import TypeVar

from google.protobuf.message import Message

from massloop.domain.documents import derive_seed
from massloop.domain.settings import Role, SearchSettings, Settings
from massloop.governance.mandate import GrantedTask
from massloop.method.steps import WAIT, Asks
from massloop.state.generation import Generation
from massloop.state.run import Run
from massloop.state.task_state import Rollout, TaskState
from massloop.v1.results_pb2 import Pair, VerdictReached
from massloop.v1.work_pb2 import (
    PURPOSE_COLLECTION,
    PURPOSE_MEASUREMENT,
    PURPOSE_SEARCH,
    EpisodeWork,
    InspectionWork,
    VerdictWork,
    Weights,
    Work,
)

M = TypeVar("M", bound=Message)
_AGAIN = "+"
"""Is added to a label under which another version of the method asked for other work."""


@dataclass(slots=True)
class TaskCycle:
    run: Run
    generation: Generation
    track: TaskState
    open: Container[str] = ()
    """The ids of work that has been asked for already, and need not be built again."""
    subject: GrantedTask | None = None
    measuring: bool = False
    """Whether its work on a training task is a measurement."""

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

    @property
    def graded(self) -> bool:
        """Whether the loop learns from this task's answer, tests or score."""
        steers = self.settings.signal == "auto" and self.generation.number and not self.measuring
        return bool(steers and self.task.split == "train" and self.task.sealed)

    def score(self, rollout: Rollout) -> float | None:
        """Its score, if the loop may know it. Tests that gave none count against it."""
        if not (self.graded and rollout.inspection):
            return None
        return 0.0 if rollout.score is None and rollout.inspection.measure_error else rollout.score

    def id(self, label: str) -> str:
        return f"g{self.generation.number}/{self.track.id}/{label}"

    def weights(self, role: Role) -> Weights | None:
        return None if self.settings.other_model(role) else self.generation.parent

    def result(self, label: str, kind: type[M]) -> M | None:
        result = self.track.results.get(self.id(label))
        return result if isinstance(result, kind) else None

    def ask(self, label: str, work: Work) -> Work:
        task, name = self.task, self.id(label)
        work.id, work.scope, work.task_id, work.task = name, self.track.id, task.id, task.task
        work.seed = work.seed or derive_seed(self.run.settings.seed, name)
        if self.generation.number and task.split == "train" and not self.measuring:
            work.purpose = PURPOSE_COLLECTION if self.track.search else PURPOSE_SEARCH
        else:
            work.purpose = PURPOSE_MEASUREMENT
        return work

    def play(self, label: str, workflow: str, *, sampled: bool = False) -> Asks[Rollout]:
        """An episode for the loop, which learns its score only if it is `graded`."""
        while (done := self.track.asked.get(self.id(label))) and done.episode.workflow != workflow:
            label += _AGAIN
        inspect, weights = self.task.guarded or self.graded, self.weights("executor")
        return self.episode(label, workflow, weights, inspect, sampled=sampled)

    def episode(
        self,
        label: str,
        workflow: str,
        weights: Weights | None,
        inspect: bool,
        *,
        sampled: bool = False,
    ) -> Asks[Rollout]:
        if (name := self.id(label)) in self.track.results or name in self.open:
            return self._outcome(label, inspect)
        episode = EpisodeWork(workflow=workflow, sampled=sampled and self.settings.episode.greedy)
        return self.perform(label, Work(weights=weights, episode=episode), inspect)

    def perform(self, label: str, work: Work, inspect: bool) -> Asks[Rollout]:
        if self.id(label) in self.track.results:
            return (yield from self._outcome(label, inspect))
        yield self.ask(label, work)
        return None

    def _outcome(self, label: str, inspect: bool) -> Asks[Rollout]:
        name = self.id(label)
        if name not in self.track.results:
            yield WAIT
            return None
        rollout = self.track.rollout(name)
        if inspect and self.task.sealed and not (rollout.inspection or rollout.skipped):
            checks = InspectionWork(
                sealed=self.task.sealed,
                episode=name,
                workspace=rollout.episode.workspace,
                graded=self.graded,
            )
            checks.score = self.run.mandate.score or ""
            yield self.ask(f"{label}-inspection", Work(inspection=checks))
            return None
        return rollout

    def played(self, episode_id: str) -> Rollout:
        """An episode that is known to have finished."""
        return self.track.rollout(episode_id)

    def judge(
        self, label: str, a: Rollout, b: Rollout | None, by: Work | None = None
    ) -> Asks[VerdictReached]:
        """`by` has the weights or the panelist, if it is not the loop's judge.

        With no `b`, the answer of `a` is set against the best of the task's other choices.
        """
        name, pair = self.id(label), Pair(a=a.id, b=(b or a).id)
        if done := self.track.asked.get(name):
            if done.verdict.pair == pair:
                return self.result(label, VerdictReached)
            return (yield from self.judge(label + _AGAIN, a, b, by))
        if name in self.open:
            yield WAIT
        else:
            panel, bias = (None, 0) if by else (self.generation.panel, self.generation.length_bias)
            other = b.episode.episode if b else ""
            asked = VerdictWork(
                pair=pair, a=a.episode.episode, b=other, panel=panel, length_bias=bias
            )
            work = by or Work(weights=self.weights("evaluator"))
            work.verdict.CopyFrom(asked)
            yield self.ask(label, work)
        return None
