"""Each kind of caller against each kind of port."""

import asyncio
from contextlib import asynccontextmanager

import grpc
import pytest

from massloop.adapters.keys import KeyFolder
from massloop.adapters.rpc.certificates import Identity, host_name
from massloop.adapters.rpc.guard import READS, operator
from massloop.adapters.rpc.listening import listen_at_home, listen_for_operators, listen_for_work
from massloop.admin.secrets import Secrets
from massloop.errors import InputError
from massloop.v1 import controller_pb2 as api
from massloop.v1.controller_pb2_grpc import (
    ControllerServiceServicer,
    ControllerServiceStub,
    add_ControllerServiceServicer_to_server,
)
from tests.support.replicas import idle_replica

METHODS = [method.name for method in api.DESCRIPTOR.services_by_name["ControllerService"].methods]
DESCRIBE = "ReplicaService/DescribeReplica"


@pytest.fixture
def secrets(tmp_path):
    made = Secrets(tmp_path / "secrets")
    made.init(operator="writer")
    made.grant("reader", read_only=True)
    return made


def token(secrets, name):
    text = (secrets.folder / "operators" / name / "token").read_text()
    return [("authorization", f"Bearer {text}")]


def channel(secrets, address, expecting, showing=None):
    own = Identity.read(showing) if showing else None
    pair = (own.key_pem, own.certificate_pem) if own else ()
    trust = grpc.ssl_channel_credentials((secrets.folder / "console/ca.crt").read_bytes(), *pair)
    name = [("grpc.ssl_target_name_override", host_name(expecting))]
    return grpc.aio.secure_channel(address, trust, name)


async def outcome(way, method, metadata=()):
    call = way.unary_stream(f"/massloop.v1.{method}")(b"", metadata=metadata)
    try:
        async for _ in call:
            pass
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


class Echo(ControllerServiceServicer):
    def __init__(self):
        self.records = asyncio.Queue()

    async def StartRun(self, request, context):
        return api.StartRunResponse(run=operator(request.operator))

    async def ReadLog(self, request, context):
        while request.follow:
            yield api.ReadLogResponse(record=await self.records.get())


for _name in set(METHODS) - set(vars(Echo)):

    async def _unimplemented(self, request, context):
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, "")

    setattr(Echo, _name, _unimplemented)


@asynccontextmanager
async def operators_port(secrets):
    port, echo = listen_for_operators("127.0.0.1:0", KeyFolder(secrets.folder)), Echo()
    add_ControllerServiceServicer_to_server(echo, port.server)
    async with idle_replica(port):  # Even if work were offered on this port.
        yield port.address, echo


def test_a_token_opens_only_what_is_listed_for_it_and_a_certificate_nothing(secrets):
    async def let_through(way, metadata):
        found = {
            name: await outcome(way, f"ControllerService/{name}", metadata) for name in METHODS
        }
        found[DESCRIBE] = await outcome(way, DESCRIBE, metadata)
        refused = ("UNAUTHENTICATED", "PERMISSION_DENIED")
        return {name for name, code in found.items() if code not in refused}

    async def scenario():
        executor = secrets.folder / "executor/executor.tls"
        async with (
            operators_port(secrets) as (address, _),
            channel(secrets, address, "controller", executor) as way,
        ):
            assert await let_through(way, token(secrets, "writer")) == set(METHODS)
            assert await let_through(way, token(secrets, "reader")) == READS
            assert await let_through(way, [("authorization", "Bearer wrong")]) == set()
            assert await let_through(way, []) == set()

    asyncio.run(scenario())


def test_the_record_gets_the_tokens_name_whatever_the_caller_claims(secrets):
    async def scenario():
        async with (
            operators_port(secrets) as (address, _),
            channel(secrets, address, "controller") as way,
        ):
            request = api.StartRunRequest(operator="someone-else")
            stub = ControllerServiceStub(way)
            return (await stub.StartRun(request, metadata=token(secrets, "writer"))).run

    assert asyncio.run(scenario()) == "writer"
    assert operator("claimed") == "claimed"


def test_grants_and_withdrawals_hold_at_once_even_in_mid_stream(secrets):
    async def scenario():
        async with (
            operators_port(secrets) as (address, echo),
            channel(secrets, address, "controller") as way,
        ):
            secrets.grant("late", read_only=True)
            request, late = api.ReadLogRequest(follow=True), token(secrets, "late")
            stream = ControllerServiceStub(way).ReadLog(request, metadata=late)
            echo.records.put_nowait(b"before")
            assert (await stream.read()).record == b"before"
            secrets.withdraw("late")
            echo.records.put_nowait(b"after")
            with pytest.raises(grpc.RpcError, match="unknown or withdrawn"):
                await stream.read()

            (secrets.folder / "controller/tokens.json").write_text("{")
            found = await outcome(way, "ControllerService/StartRun", token(secrets, "writer"))
            assert found == "FAILED_PRECONDITION"

    asyncio.run(scenario())


def test_only_the_controller_can_hand_out_work(secrets, tmp_path):
    Secrets(tmp_path / "other").init()
    callers = {
        secrets.folder / "controller/controller.tls": True,
        secrets.folder / "executor/executor.tls": False,
        secrets.folder / "console/console.tls": False,
        tmp_path / "other/controller/controller.tls": False,
        None: False,
    }

    async def scenario():
        port = listen_for_work("127.0.0.1:0", KeyFolder(secrets.folder / "executor"), ["executor"])
        async with idle_replica(port):
            for shown, admitted in callers.items():
                async with channel(secrets, port.address, "executor", shown) as way:
                    found = await outcome(way, DESCRIBE, token(secrets, "writer"))
                    assert (found == "OK") == admitted, shown
            async with grpc.aio.insecure_channel(port.address) as way:
                assert await outcome(way, DESCRIBE) == "UNAVAILABLE"

    asyncio.run(scenario())


def test_a_port_takes_up_new_certificates_with_no_restart(secrets):
    async def reached(address):
        own = secrets.folder / "controller/controller.tls"
        async with channel(secrets, address, "executor", own) as way:
            return await outcome(way, DESCRIBE)

    async def scenario():
        port = listen_for_work("127.0.0.1:0", KeyFolder(secrets.folder), ["executor"])
        async with idle_replica(port):
            secrets.renew(new_ca=True)
            assert await reached(port.address) == "OK"
            (secrets.folder / "executor/executor.tls").write_text("cut short")
            assert await reached(port.address) == "OK"

    asyncio.run(scenario())


def test_an_emptied_token_file_does_not_open_the_port_to_callers_with_none():
    with pytest.raises(InputError, match="keys/token in the home is empty"):
        listen_at_home("127.0.0.1:0", "")
