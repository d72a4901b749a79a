"""Scoring an episode's answer with the user's function, and trying that function first."""

import asyncio
from dataclasses import dataclass

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.job import Job
from massloop.domain.documents import clip, encodable
from massloop.domain.score import SCORE_FAILED, SCORE_SECONDS, ScoreFunction
from massloop.domain.task import SealedChecks, Task
from massloop.errors import FatalError
from massloop_authority.score_pool import Call, Outcome, ScorePool

_WRONG_REPLY = "I do not know."
_MAX_ERROR_CHARS = 1_500


@dataclass(frozen=True)
class Scoring:
    """The user's function, set on one task."""

    job: Job
    pool: ScorePool
    function: ScoreFunction
    task: Task
    checks: SealedChecks

    @classmethod
    async def of(
        cls, job: Job, sealed: ArtifactStore, pool: ScorePool, function: str, task: str, checks: str
    ) -> "Scoring | None":
        """From the three's digests. None for a task that no function scores."""

        def read() -> "Scoring | None":
            if not (found := sealed.get_document(checks, SealedChecks)).scored:
                return None
            scorer = sealed.get_document(function, ScoreFunction)
            return cls(job, pool, scorer, job.artifacts.get_document(task, Task), found)

        return await asyncio.to_thread(read) if function else None

    async def score(self, answer: str | None) -> Outcome:
        """An episode that gave no answer scores 0. Raises FatalError if the function fails."""
        if answer is None:
            return Outcome(score=0)
        outcome = await self._call(answer)
        if outcome.error:
            raise self._failure(outcome, f"the answer of {self.job.work.inspection.episode}")
        return outcome.model_copy(update={"feedback": encodable(outcome.feedback)})

    async def accepts_label(self) -> bool:
        """Whether the expected answer is a perfect reply. It may be keywords, or tests to pass."""
        if self.checks.answer is None:
            return False
        outcome = await self._call(self.checks.answer)
        if outcome.error and not outcome.raised:
            raise self._failure(outcome, f"the expected answer of task {self.task.id}")
        return outcome.score == 1

    async def trial(self) -> list[str]:
        """Notes on how it scores a right reply and wrong ones. Raises FatalError if it cannot."""
        task, expected = self.task, self.checks.answer
        others = [one for one in (task.text.choices if task.text else ()) if one != expected]
        replies = {"the expected answer": expected} if expected is not None else {}
        replies |= {"a wrong reply": others[0] if others else _WRONG_REPLY, "an empty reply": ""}
        outcomes = {what: await self._call(reply) for what, reply in replies.items()}
        scores = {what: each.score for what, each in outcomes.items() if not each.error}
        name, notes = self.function.python, []
        for what, outcome in outcomes.items():
            # The model may never write what it cannot parse, so that alone keeps no run back.
            if outcome.error and not (outcome.raised and scores and replies[what] != expected):
                raise self._failure(outcome, f"{what}, as a trial of task {task.id}")
            if outcome.error:
                notes.append(
                    f"{name} raises on {what}, and such a reply would stop the run: "
                    + encodable(outcome.error.rpartition("\n")[2])
                )
        given = ", ".join(f"{score:.3g} to {what}" for what, score in scores.items())
        right = scores.pop("the expected answer", None)
        doubt = right is not None and scores and right <= max(scores.values())
        advice = "; check that it gives a better reply a higher score" if doubt else ""
        return [f"{name} gave {given}{advice}", *notes]

    async def _call(self, answer: str) -> Outcome:
        task, settings = self.task, self.job.settings
        call = Call(
            answer=answer,
            expected=self.checks.answer,
            input=task.text.input if task.text else task.instruction,
            row=self.checks.row,
            seconds=settings.score.timeout_seconds if settings.score else SCORE_SECONDS,
        )
        return await self.pool.call(self.function, settings.sandbox, call)

    def _failure(self, outcome: Outcome, subject: str) -> FatalError:
        error = clip(outcome.error, _MAX_ERROR_CHARS)
        return FatalError(f"{SCORE_FAILED}: {self.function.python}, on {subject}:\n{error}")
