"""The trainer's gRPC face."""

from dataclasses import dataclass
from functools import partial

from massloop.artifacts.shelf import Shelf
from massloop.core.settings import Settings
from massloop.rpc.replica import Replica
from massloop.rpc.transport import Context, errors_as_status
from massloop.v1 import services_pb2 as api
from massloop.v1.services_pb2_grpc import TrainerServiceServicer
from massloop_trainer.dataset import build_dataset
from massloop_trainer.training import Runner, in_a_child, train_adapter


@dataclass
class Trainer(TrainerServiceServicer):
    replica: Replica
    shelf: Shelf | None = None
    runner: Runner = in_a_child

    async def BuildDataset(
        self, request: api.BuildDatasetRequest, context: Context
    ) -> api.BuildDatasetResponse:
        await self.replica.perform(request.assignment, build_dataset, context)
        return api.BuildDatasetResponse()

    async def TrainAdapter(
        self, request: api.TrainAdapterRequest, context: Context
    ) -> api.TrainAdapterResponse:
        shelf = self.shelf or Shelf.in_folder(self.replica.scratch / "training")
        train = partial(train_adapter, shelf=shelf, runner=self.runner)
        await self.replica.perform(request.assignment, train, context)
        return api.TrainAdapterResponse()

    async def UnloadAdapters(
        self, request: api.UnloadAdaptersRequest, context: Context
    ) -> api.UnloadAdaptersResponse:
        async with errors_as_status(context):
            model = Settings.model_validate_json(request.settings_json).model
            for adapter in request.adapters:
                await self.replica.models.unload(model, adapter)
        return api.UnloadAdaptersResponse()
