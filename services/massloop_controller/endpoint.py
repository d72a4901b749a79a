"""One address at which a replica may answer."""

import asyncio
import logging
from typing import Any

import grpc
from google.protobuf.message import Message

from massloop.adapters.rpc.certificates import REPLICA
from massloop.adapters.rpc.dialing import Dialer
from massloop.adapters.rpc.transport import UnreachableError, error_from
from massloop.errors import MassloopError
from massloop.governance.mandate import SERVICES
from massloop.v1 import services_pb2 as api
from massloop.v1.services_pb2_grpc import ReplicaServiceStub

DESCRIBE_SECONDS = 5
MISSES = 4
"""Unanswered questions in a row after which a replica counts as gone."""

logger = logging.getLogger(__name__)


class Endpoint:
    def __init__(self, address: str, dialer: Dialer) -> None:
        self.address = address
        self.replica: api.DescribeReplicaResponse | None = None
        self.misses = 0
        self.problem = ""
        """Why it last failed to answer, if that was more than its absence."""
        self._dialer = dialer
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._proven: set[tuple[str, str]] = set()

    @property
    def connected(self) -> bool:
        states = (channel.get_state() for channel in self._channels.values())
        return grpc.ChannelConnectivity.READY in states

    def _channel(self, role: str) -> grpc.aio.Channel:
        role = role if self._dialer.keys else REPLICA
        if role not in self._channels:
            self._channels[role] = self._dialer.to_replica(self.address, role)
        return self._channels[role]

    async def ask(self) -> None:
        """Ask who it is. It counts as a service only once it has shown that one's certificate."""
        misses = self.misses
        try:
            replica = await self._describe(REPLICA)
            claims = {(replica.replica, str(one)) for one in replica.services if one in SERVICES}
            for _, service in claims - self._proven if self._dialer.keys else ():
                await self._describe(service)
            self.replica, self._proven, self.misses, self.problem = replica, claims, 0, ""
        except MassloopError as error:
            if self.misses != misses:
                return  # Questions that were out together count as one.
            problem = "" if isinstance(error, UnreachableError) else str(error)
            if problem and problem != self.problem:
                logger.warning("%s", problem)
            self.problem, self.misses = problem, self.misses + 1
            if self.misses % MISSES == 0:
                self.replica = None
                # That ends calls which hang on it, and the next channel takes renewed certificates.
                await self.close()

    async def _describe(self, role: str) -> api.DescribeReplicaResponse:
        request = api.DescribeReplicaRequest()
        reply: api.DescribeReplicaResponse = await self.call(
            role, ReplicaServiceStub, request, DESCRIBE_SECONDS
        )
        return reply

    async def call(
        self, role: str, stub: Any, request: Message, seconds: float | None = None
    ) -> Any:
        """The request's type names the method."""
        method = request.DESCRIPTOR.name.removesuffix("Request")
        if method != "DescribeReplica" and not self.replica:
            raise self._lost()
        try:
            return await getattr(stub(self._channel(role)), method)(
                request, metadata=self._dialer.metadata, timeout=seconds
            )
        except grpc.RpcError as error:
            raise error_from(error, self.address) from None
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise self._lost() from None  # gRPC's way to say that the channel was closed.

    def _lost(self) -> UnreachableError:
        return UnreachableError(f"the replica at {self.address} has stopped answering")

    async def close(self) -> None:
        channels, self._channels = self._channels, {}
        await asyncio.gather(*(channel.close() for channel in channels.values()))
