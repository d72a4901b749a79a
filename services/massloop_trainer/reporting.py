"""Tells the log how far a training has come, and what it is waiting for."""

from massloop.adapters.job import Job
from massloop.domain.documents import clip
from massloop.v1.results_pb2 import TrainingProgressed
from massloop_trainer.request import Report
from massloop_trainer.spec import Step

MAX_WAITING_CHARS = 1_000


class Reporter:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.at = Step(step=0, loss=0)
        self._waiting = ""

    async def reached(self, report: Report) -> None:
        self.at, self._waiting = report.at, ""
        await self._send(report.checkpoint or "")

    async def waits(self, why: str) -> None:
        """An empty text says that the wait is over. Only a change is reported."""
        if why != self._waiting:
            self._waiting = why
            await self._send("")

    async def _send(self, checkpoint: str) -> None:
        await self._job.report(
            TrainingProgressed(
                step=self.at.step,
                steps=self._job.settings.training.steps,
                loss=self.at.loss,
                validation_loss=self.at.validation_loss,
                checkpoint=checkpoint,
                waiting=clip(self._waiting, MAX_WAITING_CHARS),
            )
        )
