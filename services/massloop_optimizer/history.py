"""A search's feedback, as the optimizer reads it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from pydantic import JsonValue

from massloop.adapters.artifacts.store import ArtifactStore, MissingArtifactError
from massloop.domain.documents import Document, JsonObject
from massloop.domain.records import CheckResult, Episode, Grade, Verdict
from massloop.domain.workflow import Workflow
from massloop.state.events import enum_word
from massloop.v1.work_pb2 import (
    TRIAL_RESULT_FIRST,
    TRIAL_RESULT_REFUSED,
    TRIAL_RESULT_REJECTED,
    TRIAL_RESULT_WON,
    Feedback,
    TrialResult,
)
from massloop_optimizer.differences import differences

D = TypeVar("D", bound=Document)


@dataclass(frozen=True)
class Reasons:
    side: str
    """The letter under which the judge saw this trial's episode."""
    text: str


@dataclass(frozen=True)
class Trial:
    iteration: int
    result: str
    problem: str
    workflow: Workflow | None
    parent: int | None
    """The trial whose workflow it was proposed from."""
    score: float | None
    again: bool
    changes: JsonObject
    """How its workflow differs from that one. What it removed is null."""
    fields: frozenset[str]
    """The fields that those changes are of."""
    episode: Episode | None
    identical: bool
    """Whether its episode gave the judge just what the incumbent's did."""
    reasons: tuple[Reasons, ...]
    grade: Grade | None = None
    """Set if the task's own answer, tests or score found fault with its episode."""

    @property
    def failed(self) -> JsonObject:
        return _failures(self.episode.checks) if self.episode else {}

    @property
    def failed_agents(self) -> list[str]:
        handoffs = self.episode.handoffs if self.episode else ()
        return [handoff.agent for handoff in handoffs if handoff.failed_checks]

    @property
    def recalls(self) -> int:
        return sum(h.recall is not None for h in self.episode.handoffs) if self.episode else 0

    @property
    def faults(self) -> list[str]:
        return faults_of(self.episode) if self.episode else []

    @property
    def is_good(self) -> bool:
        """Whether its episode is fit to be an example."""
        done = self.episode is not None and self.episode.outcome == "completed"
        return done and not (self.failed or self.grade) and self.result in ("first", "won", "tied")

    @property
    def handoffs(self) -> list[JsonValue]:
        """In order: the agent if it passed, else what it failed and whether it was recalled."""
        found: list[JsonValue] = []
        for handoff in self.episode.handoffs if self.episode else ():
            failed = _failures(handoff.checks)
            entry: JsonObject = {"agent": handoff.agent, "failed": failed}
            entry["recalled"] = handoff.recall is not None
            found.append(entry if failed else handoff.agent)
        return found


def faults_of(episode: Episode) -> list[str]:
    """All that went wrong in it, each once."""
    found = [f"ended in {episode.outcome}"] * (episode.outcome != "completed")
    found += [f"task check {name}" for name in _failures(episode.checks)]
    found += [f"{h.agent}/{name}" for h in episode.handoffs for name in h.failed_checks]
    return list(dict.fromkeys(found))


def unless_erased(store: ArtifactStore, digest: str, kind: type[D]) -> D | None:
    """The principal may erase part of a search's past, and the search must still go on."""
    try:
        return store.get_document(digest, kind) if digest else None
    except MissingArtifactError:
        return None


def read_history(store: ArtifactStore, history: Sequence[Feedback]) -> list[Trial]:
    @cache
    def workflow_at(digest: str) -> Workflow | None:
        return unless_erased(store, digest, Workflow)

    trials = []
    incumbent = ""
    for item in history:
        workflow, parent = workflow_at(item.workflow), workflow_at(item.parent or incumbent)
        verdict = unless_erased(store, item.verdict, Verdict)
        reasons = tuple(
            Reasons("A" if item.was_a != opinion.swapped else "B", opinion.reasons)
            for opinion in (verdict.opinions if verdict else ())
            if opinion.reasons.strip() and opinion.winner != "invalid"
        )
        # A first draft that was turned down is shown nowhere else.
        is_news = parent or item.result in (TRIAL_RESULT_REFUSED, TRIAL_RESULT_REJECTED)
        is_news = is_news and item.result != TRIAL_RESULT_FIRST
        changes = differences(parent, workflow) if workflow and is_news else {}
        origins = (each.iteration for each in history if each.workflow == item.parent)
        trials.append(
            Trial(
                iteration=item.iteration,
                result=enum_word(TrialResult, item.result),
                problem=item.problem,
                workflow=workflow,
                parent=next(origins, None) if item.parent else None,
                score=item.score if item.HasField("score") else None,
                again=item.again,
                changes={".".join(filter(None, key)): value for key, value in changes.items()},
                fields=frozenset(field for _, field, _ in changes),
                episode=unless_erased(store, item.episode, Episode),
                identical=verdict is not None and verdict.is_of_equals,
                reasons=reasons,
                grade=unless_erased(store, item.grade, Grade),
            )
        )
        if item.result in (TRIAL_RESULT_FIRST, TRIAL_RESULT_WON):
            incumbent = item.workflow
    return trials


def _failures(checks: Sequence[CheckResult]) -> JsonObject:
    return {check.name: check.detail for check in checks if not check.passed}
