"""How many of a generation's results could be used, by stage."""

from dataclasses import dataclass, field
from typing import Any, Literal

from massloop.state.events import enum_word
from massloop.v1 import results_pb2 as results
from massloop.v1.work_pb2 import (
    DAMAGE_LENGTHENED,
    PURPOSE_MEASUREMENT,
    VARIATION_KIND_REWORD,
    ProposalWork,
    Work,
)

Stage = Literal[
    "proposals",
    "compiled_proposals",
    "judge_tests",
    "verdicts",
    "episodes",
    "measured_verdicts",
    "measured_episodes",
]
"""All but the last two are of the cycle's training tasks."""


@dataclass
class ToolCount:
    calls: int = 0
    errors: int = 0
    example: str = ""
    cause: str = ""
    """The greatest work id among the episodes that had an error, and that one's last."""

    def add(self, name: str, use: results.ToolUse) -> None:
        self.calls += use.calls
        self.errors += use.errors
        if use.errors and name > self.example:
            self.example, self.cause = name, use.last_error


@dataclass
class ResultCount:
    """The same in whatever order the results came."""

    total: int = 0
    unusable: int = 0
    truncated: int = 0
    """Episodes in which a reply was cut off at its limit of tokens."""
    example: str = ""
    cause: str = ""
    """The least work id among the unusable, and what was wrong with that one."""
    tools: dict[str, ToolCount] = field(default_factory=dict)
    """The episodes' calls to the user's own tools, by name."""

    @property
    def none_usable(self) -> bool:
        return 0 < self.total <= self.unusable

    def reject(self, name: str, cause: str) -> None:
        self.unusable += 1
        if not self.example or name < self.example:
            self.example, self.cause = name, cause


def count(counts: dict[Stage, ResultCount], work: Work, result: Any) -> None:
    """Not counted: a compiled first workflow, a test that is not put, and a lengthened pair."""
    stage: Stage | None = None
    measured, cause = work.purpose == PURPOSE_MEASUREMENT, ""
    match result:
        case results.EpisodeFinished():
            stage, cause = "measured_episodes" if measured else "episodes", shortfall(result)
        case results.VerdictReached(untestable=False) if work.verdict.damage != DAMAGE_LENGTHENED:
            stage = "measured_verdicts" if measured else "verdicts"
            stage = "judge_tests" if work.verdict.damage else stage
            if result.winner == results.WINNER_INVALID:
                cause = result.problem or "it names no winner"
        case results.WorkflowProposed():
            if asks_model(work.proposal):
                stage, cause = "proposals", "" if result.workflow else result.problem or "invalid"
            elif work.proposal.incumbent and result.workflow:
                stage = "compiled_proposals"
    if stage is None:
        return
    counted = counts.setdefault(stage, ResultCount())
    counted.total += 1
    if isinstance(result, results.EpisodeFinished):
        counted.truncated += result.truncated > 0
        for use in result.tool_uses:
            counted.tools.setdefault(use.name, ToolCount()).add(work.id, use)
    if cause:
        counted.reject(work.id, cause)


def asks_model(proposal: ProposalWork) -> bool:
    if proposal.HasField("variation"):
        return proposal.variation.kind == VARIATION_KIND_REWORD
    return proposal.design.instruct or not proposal.HasField("design")


def shortfall(episode: results.EpisodeFinished) -> str:
    """Why an episode left nothing to compare or learn from, or an empty string."""
    if episode.image_error:
        return episode.image_error
    if episode.checks_passed:
        return ""
    if episode.outcome != results.OUTCOME_COMPLETED:
        words = (said := episode.refusal or episode.failure) and f" ({said})"
        return f"it ended with the outcome {enum_word(results.Outcome, episode.outcome)}{words}"
    return "it met none of its task's contract" if episode.checks_total else ""
