"""The selector's gRPC face."""

import asyncio
from dataclasses import dataclass

from massloop.adapters.job import Job
from massloop.adapters.rpc.replica import Replica
from massloop.adapters.rpc.transport import Context
from massloop.method.selection.ranking import select
from massloop.v1 import services_pb2 as api
from massloop.v1.results_pb2 import EpisodesRanked, PairsChosen
from massloop.v1.services_pb2_grpc import SelectorServiceServicer


@dataclass
class Selector(SelectorServiceServicer):
    replica: Replica

    async def SelectEpisodes(
        self, request: api.SelectEpisodesRequest, context: Context
    ) -> api.SelectEpisodesResponse:
        await self.replica.perform(request.assignment, _select, context)
        return api.SelectEpisodesResponse()


async def _select(job: Job) -> PairsChosen | EpisodesRanked:
    return await asyncio.to_thread(select, job.work.selection)
