"""The evaluator's gRPC face."""

from dataclasses import dataclass

from massloop.adapters.rpc.replica import Replica
from massloop.adapters.rpc.transport import Context
from massloop.v1 import services_pb2 as api
from massloop.v1.services_pb2_grpc import EvaluatorServiceServicer
from massloop_evaluator.judge import judge_pair


@dataclass
class Evaluator(EvaluatorServiceServicer):
    replica: Replica

    async def JudgePair(
        self, request: api.JudgePairRequest, context: Context
    ) -> api.JudgePairResponse:
        await self.replica.perform(request.assignment, judge_pair, context)
        return api.JudgePairResponse()
