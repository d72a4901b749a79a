"""A task's MCP servers, for one workspace. They run in its container, and only the client is here.

A server's process stays between commands. Each call has a command of its own beside it, which only
waits, so that the call gets what a command does: the workspace, the limits and the listed hosts.
"""

import asyncio
import shlex
from collections.abc import AsyncIterator, Callable, Collection, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from massloop.adapters.job import Job
from massloop.adapters.sandbox.container.engine import Guard
from massloop.adapters.sandbox.container.ports import is_listening
from massloop.adapters.sandbox.port import Command, Peer, Sandbox
from massloop.adapters.sandbox.variables import blanked
from massloop.adapters.sandbox.waits import uninterrupted
from massloop.adapters.tools.channel import in_words
from massloop.adapters.tools.port import FAILED
from massloop.adapters.tools.process import START_SECONDS, checked
from massloop.domain.conversation import Tool
from massloop.domain.documents import JsonObject, encodable
from massloop.domain.environment import TaskServer
from massloop.domain.tools import MAX_OWN_TOOLS
from massloop.domain.workflow import CONTROLS, TOOLS
from massloop.errors import ImageError

if TYPE_CHECKING:
    import mcp  # Slow to import, and most runs need none of it.

T = TypeVar("T")
_OUTPUT_CHARS = 1_000
_MAX_LINE_BYTES = 16 << 20
# Not `cat`, which may splice, and so keep our pipe locked while it waits for the socket.
_BRIDGE = """
[ -n "$BASH_VERSION" ] || exec nc 127.0.0.1 {port}
exec 3<> /dev/tcp/127.0.0.1/{port} || exec 3<> /dev/tcp/::1/{port} || exit
dd bs=64k <&3 2> /dev/null & dd bs=64k >&3 <&0 2> /dev/null & wait -n
"""


class _UnansweredError(Exception):
    """Why, in words that follow "the server"."""


class TaskServers:
    def __init__(self, job: Job, sandbox: Sandbox, workspace: Path) -> None:
        """Nothing starts until it is needed."""
        self._servers, self._sandbox = job.task.environment.mcp_servers, sandbox
        self._settings = job.settings.sandbox
        self._command = Command("", workspace, self._settings.timeout_seconds, job.task.protected)
        self._taken = {*TOOLS, *CONTROLS, *job.settings.own_tools} if self._servers else set()
        self._connections: list[_Connection] = []
        self._tools: dict[str, tuple[_Connection, str, Tool]] = {}
        self._failure = ""
        self._starting = asyncio.Lock()

    async def start(self) -> tuple[Tool, ...]:
        """Their tools. Raises ImageError."""
        async with self._starting:
            for server in self._servers if not self._connections else ():
                try:
                    await self._start(server)
                except (_UnansweredError, ValueError) as error:
                    self._failure = self._told(f"its MCP server {server.name} {error}")
                    break
        if self._failure:
            raise ImageError(self._failure)
        return tuple(tool for _, _, tool in self._tools.values())

    async def call(self, name: str, arguments: JsonObject, seconds: float) -> str:
        """Whatever goes wrong is the result, since a model may have damaged the server."""
        try:
            await self.start()
        except ImageError as error:
            return f"{FAILED}{error}"
        if name not in self._tools:
            return f"{FAILED}no server offers {name} now"
        connection, own_name, _ = self._tools[name]
        seconds = min(seconds, self._command.timeout_seconds)
        try:
            return self._told(await self._beside(connection.call(own_name, arguments), seconds))
        except _UnansweredError as error:
            return self._told(f"{FAILED}the server {error}")

    async def finish(self) -> None:
        """End their input, as an agent's exit would, so that they can write what they hold."""
        if programs := [each for each in self._connections if each.server.command]:
            with suppress(_UnansweredError):
                await self._beside(_finished(programs), START_SECONDS)
        await self.close()

    async def close(self) -> None:
        """The next call starts them afresh."""
        connections, self._connections, self._tools, self._failure = self._connections, [], {}, ""
        if connections:
            await uninterrupted(asyncio.gather(*(each.close() for each in connections)))

    async def _start(self, server: TaskServer) -> None:
        from massloop.adapters.tools.mcp_client import described, portable

        connection = _Connection(server, self._sandbox, self._command)
        self._connections.append(connection)
        first = f"until {is_listening(server.port)}; do sleep 0.1; done" if server.url else ""
        try:
            await self._beside(connection.open(), START_SECONDS, first)
        except _UnansweredError as error:
            said = await connection.last_words()
            raise _UnansweredError(f"did not start: it {error}{said}") from None
        for listed in connection.listed:
            name = portable(listed.name)
            if name in self._taken or name in self._tools:
                name = portable(f"{server.name}_{name}")
            if name in self._taken or name in self._tools:
                raise ValueError(f"has a second tool that would be named {name}")
            try:
                tool = checked(described(listed) | {"name": name}).told
            except ValueError as error:
                raise ValueError(f"is of no use, since {error}") from None
            tool = tool.model_copy(update={"description": self._told(tool.description)})
            self._tools[name] = connection, listed.name, tool
        if len(self._tools) > MAX_OWN_TOOLS:
            raise ValueError(f"brings the task's tools to over {MAX_OWN_TOOLS}")

    async def _beside(self, work: Coroutine[None, None, T], seconds: float, first: str = "") -> T:
        """Do `work` while a command lasts, once that has run the script `first`."""
        begun, over = asyncio.Event(), asyncio.StreamReader()
        command = replace(
            self._command,
            script=f"{first}\necho; read _ || :",
            timeout_seconds=max(seconds, 0.001),
            peer=Peer(over, lambda _: begun.set()),
        )

        async def do() -> T:
            await begun.wait()
            try:
                return await work
            finally:
                over.feed_eof()

        doing = asyncio.create_task(do())
        try:
            ended = await self._sandbox.run(command)
        finally:
            unfinished = doing.cancel()
            await uninterrupted(asyncio.gather(doing, return_exceptions=True))
            work.close()
        if ended.limit == "time" and unfinished:
            raise _UnansweredError(f"gave no answer within {round(seconds, 1):g} s")
        if ended.limit and ended.limit != "time":
            await asyncio.gather(*(each.close() for each in self._connections))
            raise _UnansweredError(f"was stopped at the {ended.limit} limit")
        if unfinished:
            raise _UnansweredError(f"was cut off {ended.output}".strip())
        return doing.result()

    def _told(self, text: str) -> str:
        return encodable(blanked(text, self._settings))


async def _finished(connections: Collection["_Connection"]) -> None:
    await asyncio.gather(*(each.finish() for each in connections))


class _Connection:
    """The client has a task of its own, since the SDK must be left by the task that entered it."""

    def __init__(self, server: TaskServer, sandbox: Sandbox, command: Command) -> None:
        self.server = server
        self.listed: list[mcp.types.Tool] = []
        self._sandbox, self._command = sandbox, command
        self._input = asyncio.StreamReader()
        self._client: mcp.Client | None = None
        self._settled = asyncio.Event()
        self._session: asyncio.Task[None] | None = None
        self._processes: set[asyncio.Task[None]] = set()
        self._problem = self._output = ""

    async def open(self) -> None:
        self._session = asyncio.create_task(self._hold())
        await self._settled.wait()
        if not self._client:
            raise _UnansweredError(f"failed with {self._problem}")

    async def call(self, name: str, arguments: JsonObject) -> str:
        from massloop.adapters.tools.mcp_client import as_text

        if not self._client:
            raise _UnansweredError(f"has stopped{self._said()}")
        try:
            return as_text(await self._client.call_tool(name, arguments))
        except Exception as error:
            return f"{FAILED}{in_words(error)}"

    async def finish(self) -> None:
        self._input.feed_eof()
        if self._processes:
            await asyncio.wait(self._processes)

    async def last_words(self) -> str:
        if self.server.command:
            await self.finish()
        return self._said()

    async def close(self) -> None:
        tasks = [*filter(None, [self._session]), *self._processes]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _said(self) -> str:
        # Blanked already, by the sandbox, so that no piece of a secret is left at the cut.
        return f". It said: {said}" if (said := self._output.strip()[-_OUTPUT_CHARS:]) else ""

    async def _hold(self) -> None:
        from massloop.adapters.tools import mcp_client, mcp_transports

        try:
            async with AsyncExitStack() as stack:
                if self.server.url:
                    path = await stack.enter_async_context(self._bridge())
                    client = mcp_transports.over_socket(self.server, path)
                else:
                    client = mcp_transports.over_pipes(self._start(), self._input.feed_data)
                await stack.enter_async_context(client)
                self.listed, self._client = await mcp_client.listed(client), client
                self._settled.set()
                await asyncio.Event().wait()
        except Exception as error:
            self._problem = in_words(error)
        finally:
            self._client = None
            self._settled.set()

    def _start(self) -> asyncio.StreamReader:
        output = asyncio.StreamReader(_MAX_LINE_BYTES)
        task = self._run(f"exec {shlex.join(self.server.command)}", self._input, output.feed_data)
        task.add_done_callback(lambda _: output.feed_eof())
        return output

    @asynccontextmanager
    async def _bridge(self) -> AsyncIterator[Path]:
        """A socket here, each connection to which is passed on by a process in the container."""

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = self._run(_BRIDGE.format(port=self.server.port), reader, writer.write)
            task.add_done_callback(lambda _: writer.close())

        guard = Guard()
        try:
            path = guard.folder / "mcp"
            with closing(await asyncio.start_unix_server(accept, path)):
                yield path
        finally:
            guard.release()

    def _run(
        self, script: str, stdin: asyncio.StreamReader, stdout: Callable[[bytes], None]
    ) -> asyncio.Task[None]:
        async def run() -> None:
            peer = Peer(stdin, stdout, stays=True)
            ended = await self._sandbox.run(replace(self._command, script=script, peer=peer))
            self._output = ended.output

        self._processes.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._processes.discard)
        return task
