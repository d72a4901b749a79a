"""An MCP server's tools. `serve` runs in `worker`, and makes calls side by side."""

import asyncio
import json
import os
import re
import threading
from collections import deque
from contextlib import AsyncExitStack
from typing import TextIO

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CONNECTION_CLOSED, CallToolResult, EmbeddedResource, TextContent, Tool

from massloop.adapters.tools.channel import Channel, Message, UnfitError, in_words
from massloop.adapters.tools.port import FAILED
from massloop.domain.tools import VARIABLE

_MAX_PAGES = 100
_LINE_BYTES = 4_096


def serve(channel: Channel) -> None:
    asyncio.run(_serve(channel))


async def _serve(channel: Channel) -> None:
    complaints = _Complaints()
    try:
        async with AsyncExitStack() as stack:
            client = await _connect(stack, channel.asked["mcp"], complaints)
            tools = await listed(client)
            channel.offer([described(tool) for tool in tools])
            names = {portable(tool.name): tool.name for tool in tools}
            async with asyncio.TaskGroup() as calls:
                while call := await _next(channel):
                    calls.create_task(_call(client, names[call["name"]], call, channel))
    except Exception as error:
        raise UnfitError(f"{in_words(error)}{complaints.last()}") from None


async def _next(channel: Channel) -> Message:
    """By a thread that nothing waits for at the end, as the loop's own would be."""
    loop = asyncio.get_running_loop()
    call: asyncio.Future[Message] = loop.create_future()

    def wait() -> None:
        loop.call_soon_threadsafe(call.set_result, channel.calls.get())

    threading.Thread(target=wait, daemon=True).start()
    return await call


async def _connect(stack: AsyncExitStack, server: Message, complaints: "_Complaints") -> Client:
    if server["url"]:
        headers = {name: _filled(value) for name, value in server["headers"].items()}
        hooks = {"response": [complaints.note]}
        http = httpx2.AsyncClient(headers=headers, timeout=None, event_hooks=hooks)
        await stack.enter_async_context(http)
        transport = streamable_http_client(_filled(server["url"]), http_client=http)
    else:
        program, *words = map(_filled, server["command"])
        started = StdioServerParameters(command=program, args=words, env=dict(os.environ))
        transport = stdio_client(started, stack.enter_context(complaints.pipe()))
    return await stack.enter_async_context(Client(transport))


def _filled(text: str) -> str:
    return VARIABLE.sub(lambda found: os.environ[found[1]].strip(), text)


class _Complaints:
    """A server's last line of standard error, or its last HTTP status, for when it fails."""

    def __init__(self) -> None:
        self._said = deque[str](maxlen=1)

    def pipe(self) -> TextIO:
        reader, writer = os.pipe()
        threading.Thread(target=self._drain, args=(reader,), daemon=True).start()
        return os.fdopen(writer, "w")

    async def note(self, response: httpx2.Response) -> None:
        if not response.is_success:
            self._said.append(f"HTTP {response.status_code} {response.reason_phrase}")

    def last(self) -> str:
        return "".join(f". It said: {line}" for line in self._said)

    def _drain(self, reader: int) -> None:
        with os.fdopen(reader, errors="replace") as lines:
            whole = True
            while line := lines.readline(_LINE_BYTES):
                # A piece of a line could hold a piece of a secret, which would not be blanked.
                if whole and len(line) < _LINE_BYTES and line.strip():
                    self._said.append(line.strip())
                whole = line.endswith("\n")


async def listed(client: Client) -> list[Tool]:
    tools, cursor = [], None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            break
    return tools


def portable(name: str) -> str:
    """MCP allows dots and longer names, which model servers refuse."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def described(tool: Tool) -> Message:
    return {
        "name": portable(tool.name),
        "description": (tool.description or tool.title or "").strip(),
        "parameters": {"type": "object", "properties": {}, **tool.input_schema},
        "side_effects": not (tool.annotations and tool.annotations.read_only_hint),
    }


async def _call(client: Client, name: str, call: Message, channel: Channel) -> None:
    try:
        channel.reply(call, as_text(await client.call_tool(name, call["arguments"])))
    except Exception as error:
        answered = isinstance(error, MCPError) and error.code != CONNECTION_CLOSED
        channel.reply(call, FAILED + in_words(error), broken=not answered)


def as_text(result: CallToolResult) -> str:
    parts = []
    for part in result.content:
        if isinstance(part, TextContent):
            parts.append(part.text)
        elif isinstance(part, EmbeddedResource) and hasattr(part.resource, "text"):
            parts.append(part.resource.text)
        else:
            parts.append(getattr(part, "uri", f"[{part.type}, which cannot be shown]"))
    if not parts and result.structured_content is not None:
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return FAILED * bool(result.is_error) + "\n".join(map(str, parts))
