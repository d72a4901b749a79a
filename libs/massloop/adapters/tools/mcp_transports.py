"""The SDK's client for a server in a container, which is reached by pipes or by a Unix socket."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client
from mcp.client import Transport
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from massloop.domain.environment import TaskServer

_LIMITS = httpx2.Limits(max_connections=32, keepalive_expiry=1)
"""An idle connection is dropped well before a server drops it, or a call could be lost."""


def over_pipes(output: asyncio.StreamReader, send: Callable[[bytes], None]) -> Client:
    @asynccontextmanager
    async def transport() -> AsyncIterator[Any]:
        heard, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, said = anyio.create_memory_object_stream[SessionMessage]()

        async def read() -> None:
            with heard, suppress(ValueError, anyio.BrokenResourceError):
                async for line in output:
                    with suppress(ValueError):  # Many servers log there too.
                        message = jsonrpc_message_adapter.validate_json(line, by_name=False)
                        await heard.send(SessionMessage(message))
                    await asyncio.sleep(0)

        async def write() -> None:
            async for each in said:
                text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                send(text.encode() + b"\n")

        with incoming, outgoing, said:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(read)
                tasks.start_soon(write)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()

    return _client(transport())


def over_socket(server: TaskServer, path: Path) -> Client:
    """Every request goes to the socket, whatever host a redirect or an event names."""

    def http(*_: object, **__: object) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            transport=httpx2.AsyncHTTPTransport(uds=str(path), limits=_LIMITS),
            headers={**server.headers, "Accept-Encoding": "identity"},
            event_hooks={"response": [_refuse_compressed]},
            timeout=None,
            trust_env=False,
        )

    @asynccontextmanager
    async def transport() -> AsyncIterator[Any]:
        async with (
            http() as client,
            streamable_http_client(
                server.url,
                http_client=client,
                terminate_on_close=False,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    return _client(sse_client(server.url, httpx_client_factory=http) if server.sse else transport())


async def _refuse_compressed(response: httpx2.Response) -> None:
    """What a container may send is bounded, and what that would unpack to is not."""
    if response.headers.get("Content-Encoding", "identity") != "identity":
        raise httpx2.DecodingError("the server compressed its reply, unasked")


def _client(transport: Transport) -> Client:
    """Results are not validated, since a schema's pattern could take this process's time."""
    return Client(transport, validate_tool_results=False)
