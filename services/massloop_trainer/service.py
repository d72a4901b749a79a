"""The trainer's gRPC face."""

import asyncio
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from massloop.adapters.artifacts.key_value import KeyValueStore
from massloop.adapters.rpc.replica import Replica
from massloop.adapters.rpc.transport import Context, errors_as_status
from massloop.domain.settings import Settings
from massloop.errors import InputError
from massloop.v1 import services_pb2 as api
from massloop.v1.services_pb2_grpc import TrainerServiceServicer
from massloop_trainer.dataset import build_dataset
from massloop_trainer.training import Runner, in_a_child, train_adapter


def configured_runner() -> Runner:
    """Blocks, and fails now if Jobs are asked for and could not be made."""
    if not (template := os.environ.get("MASSLOOP_TRAINING_JOB")):
        return in_a_child
    if not os.environ.get("MASSLOOP_ARTIFACTS"):
        raise InputError("a training Job cannot read this home; set MASSLOOP_ARTIFACTS to a bucket")
    from massloop_trainer.cluster.jobs import Jobs

    return Jobs(Path(template))


@dataclass
class Trainer(TrainerServiceServicer):
    replica: Replica
    key_values: KeyValueStore
    runner: Runner = in_a_child

    async def BuildDataset(
        self, request: api.BuildDatasetRequest, context: Context
    ) -> api.BuildDatasetResponse:
        await self.replica.perform(request.assignment, build_dataset, context)
        return api.BuildDatasetResponse()

    async def TrainAdapter(
        self, request: api.TrainAdapterRequest, context: Context
    ) -> api.TrainAdapterResponse:
        train = partial(train_adapter, key_values=self.key_values, runner=self.runner)
        await self.replica.perform(request.assignment, train, context)
        return api.TrainAdapterResponse()

    async def UnloadAdapters(
        self, request: api.UnloadAdaptersRequest, context: Context
    ) -> api.UnloadAdaptersResponse:
        async with errors_as_status(context):
            model = Settings.model_validate_json(request.settings_json).model
            unloads = (self.replica.models.unload(model, each) for each in request.adapters)
            for error in filter(None, await asyncio.gather(*unloads, return_exceptions=True)):
                raise error
        return api.UnloadAdaptersResponse()
