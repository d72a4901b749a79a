"""HTTP on a Unix socket, for one episode. Not uvicorn, which takes 0.2 s to stop."""

import asyncio
import json
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import h11

from massloop.adapters.models.completions import ApiError

MAX_BODY_BYTES = 16 << 20
MAX_CONNECTIONS = 64


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    authorization: bytes
    body: bytes
    is_gone: Callable[[], bool]
    """Whether the caller has hung up."""


Handler = Callable[[Call], Awaitable[tuple[str, str]]]
"""Gives a body and its media type, or raises ApiError."""


@asynccontextmanager
async def serving(handle: Handler, folder: Path) -> AsyncIterator[Path]:
    """Gives the socket. Afterwards nothing is answered, and no handler is left running."""
    tasks: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(tasks) >= MAX_CONNECTIONS or not server.is_serving():
            writer.close()
            return
        tasks.add(task := asyncio.create_task(_converse(handle, reader, writer)))
        task.add_done_callback(tasks.discard)
        task.add_done_callback(lambda _: writer.transport.abort())

    with ExitStack() as stack:
        try:
            server = await asyncio.start_unix_server(accept, path := folder / "proxy")
        except OSError:  # The path is too long for a socket, or its disk can hold none.
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "proxy")
            server = await asyncio.start_unix_server(accept, path)
        try:
            yield path
        finally:
            server.close()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            path.unlink(missing_ok=True)


async def _converse(
    handle: Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    http = h11.Connection(h11.SERVER)
    with suppress(ConnectionError, h11.ProtocolError):
        while isinstance(request := await _next_event(http, reader), h11.Request):
            if http.they_are_waiting_for_100_continue:
                writer.write(http.send(h11.InformationalResponse(status_code=100, headers=[])))
            try:
                call = Call(
                    request.method.decode(),
                    request.target.decode(errors="replace").partition("?")[0],
                    dict(request.headers).get(b"authorization", b""),
                    await _body(http, reader),
                    lambda: reader.at_eof() or writer.is_closing(),
                )
                status, (text, kind) = 200, await handle(call)
            except ApiError as error:
                status, text, kind = error.status, json.dumps(error.body()), "application/json"
            data = text.encode()
            headers = [("content-type", kind), ("content-length", str(len(data)))]
            events = (h11.Response(status_code=status, headers=headers), h11.Data(data))
            writer.write(b"".join(http.send(e) or b"" for e in (*events, h11.EndOfMessage())))
            writer.transport.set_write_buffer_limits(0)
            await writer.drain()
            http.start_next_cycle()  # It raises if either side wants no other request.


async def _body(http: h11.Connection, reader: asyncio.StreamReader) -> bytes:
    """Read to its end even if it is too large, or the caller would never see the refusal."""
    body = bytearray()
    while isinstance(event := await _next_event(http, reader), h11.Data):
        body += event.data if len(body) <= MAX_BODY_BYTES else b""
    if len(body) > MAX_BODY_BYTES:
        raise ApiError(413, "too_large", f"a request may have {MAX_BODY_BYTES:,} bytes")
    return bytes(body)


async def _next_event(http: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(await reader.read(1 << 18))
    return event
