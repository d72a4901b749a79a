"""The optimizer's gRPC face."""

from dataclasses import dataclass

from massloop.adapters.rpc.replica import Replica
from massloop.adapters.rpc.transport import Context
from massloop.v1 import services_pb2 as api
from massloop.v1.services_pb2_grpc import OptimizerServiceServicer
from massloop_optimizer.propose import propose_workflow


@dataclass
class Optimizer(OptimizerServiceServicer):
    replica: Replica

    async def ProposeWorkflow(
        self, request: api.ProposeWorkflowRequest, context: Context
    ) -> api.ProposeWorkflowResponse:
        await self.replica.perform(request.assignment, propose_workflow, context)
        return api.ProposeWorkflowResponse()
