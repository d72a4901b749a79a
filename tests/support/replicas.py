"""Replicas that do no work, on the product's own ports, and names that are answered locally."""

import asyncio
import socket
from contextlib import asynccontextmanager

from massloop.v1 import services_pb2 as api
from massloop.v1 import services_pb2_grpc as stubs
from massloop.v1.work_pb2 import Assignment


def an_episode():
    assignment = Assignment()
    assignment.work.episode.SetInParent()
    return assignment


class Idle(stubs.ReplicaServiceServicer, stubs.ExecutorServiceServicer):
    """Holds each episode until `finish` is set, and answers nothing while `awake` is clear."""

    def __init__(self, name, services):
        self.name, self.services, self.episodes = name, services, 0
        self.awake, self.finish = asyncio.Event(), asyncio.Event()
        self.awake.set()

    async def DescribeReplica(self, request, context):
        await self.awake.wait()
        return api.DescribeReplicaResponse(replica=self.name, services=self.services)

    async def RunEpisode(self, request, context):
        self.episodes += 1
        await self.finish.wait()
        return api.RunEpisodeResponse()


@asynccontextmanager
async def idle_replica(port, name="one", services=("executor",)):
    replica = Idle(name, services)
    replica.address = port.address
    stubs.add_ReplicaServiceServicer_to_server(replica, port.server)
    stubs.add_ExecutorServiceServicer_to_server(replica, port.server)
    await port.server.start()
    try:
        yield replica
    finally:
        await port.server.stop(0)


def answer_from(path):
    """A `getaddrinfo` for which any name under .test has the addresses in a file."""
    real = socket.getaddrinfo

    def getaddrinfo(host, port, *args, **options):
        if not str(host).endswith(".test"):
            return real(host, port, *args, **options)
        if not path.exists():
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        if not (hosts := path.read_text().split()):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (one, port)) for one in hosts]

    return getaddrinfo


def publish(path, *hosts):
    path.with_suffix(".draft").write_text(" ".join(hosts))
    path.with_suffix(".draft").replace(path)


async def until(condition):
    """pytest-timeout ends the wait."""
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
