"""The evaluator's gRPC face."""

from dataclasses import dataclass
from pathlib import Path

from massloop.adapters.job import Job
from massloop.adapters.rpc.replica import Replica
from massloop.adapters.rpc.transport import Context
from massloop.adapters.sandbox.open import environment_for, open_sandbox
from massloop.adapters.sandbox.pod.choice import uses_pods
from massloop.domain.environment import EnvironmentSpec
from massloop.v1 import services_pb2 as api
from massloop.v1.results_pb2 import VerdictReached
from massloop.v1.services_pb2_grpc import EvaluatorServiceServicer
from massloop_evaluator.judge import judge_pair
from massloop_evaluator.panel import ask_panel, score_choices


@dataclass
class Evaluator(EvaluatorServiceServicer):
    replica: Replica
    hidden: tuple[Path, ...] = ()
    """Folders that the judge's tests may not read."""

    async def JudgePair(
        self, request: api.JudgePairRequest, context: Context
    ) -> api.JudgePairResponse:
        await self.replica.perform(request.assignment, self._judge, context)
        return api.JudgePairResponse()

    async def ScoreChoices(
        self, request: api.ScoreChoicesRequest, context: Context
    ) -> api.ScoreChoicesResponse:
        await self.replica.perform(request.assignment, score_choices, context)
        return api.ScoreChoicesResponse()

    async def _judge(self, job: Job) -> VerdictReached:
        if not job.work.verdict.HasField("panel"):
            return await judge_pair(job)
        # The judge's own tests are Python, which a task's image may lack.
        settings = job.settings.sandbox.model_copy(update={"image": None})
        environment = (environment_for if uses_pods(settings) else open_sandbox)(
            settings, self.hidden
        )
        async with environment.open(EnvironmentSpec(), job.artifacts) as sandbox:
            return await ask_panel(job, sandbox)
