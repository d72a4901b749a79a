"""Processes that hold a user's score function between calls, each as one sandboxed command.

An interpreter and its imports take from a tenth of a second to many, and a call often microseconds.
"""

import asyncio
import json
import math
import os
import re
import shlex
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from io import FileIO
from pathlib import Path

from pydantic import BaseModel, Field

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import restore_tree
from massloop.adapters.sandbox.open import open_sandbox
from massloop.adapters.sandbox.port import Command, Exit
from massloop.adapters.sandbox.supervisor.main import remove
from massloop.domain.documents import JsonObject
from massloop.domain.score import ScoreFunction
from massloop.domain.settings import SandboxSettings
from massloop_authority import score_worker

MAX_PROCESSES = 4
"""For one function."""
IDLE_SECONDS = 30.0
IMPORT_SECONDS = 120.0
"""Or a call's own limit, if that is longer."""
_GRACE_SECONDS = 30.0
"""The program keeps its own time. This is for one that has been kept from doing so."""
_MAX_REPLY_BYTES = 1 << 20
_MAX_FRAMES = 12
_PROGRAM = "massloop-score.py"
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class Call(BaseModel, frozen=True):
    answer: str
    expected: str | None
    input: str
    row: JsonObject | None
    seconds: float


class Outcome(BaseModel, frozen=True):
    """A score, unless it has an `error`."""

    score: float = Field(0, ge=0, le=1)
    feedback: str = ""
    error: str = ""
    raised: bool = False
    """Whether the error is an exception in the call, and so may depend on the answer."""


_Key = tuple[ScoreFunction, SandboxSettings]


class ScorePool:
    def __init__(self, sealed: ArtifactStore, scratch: Path, hidden: tuple[Path, ...]) -> None:
        self._sealed, self._scratch, self._hidden = sealed, scratch, hidden
        self._slots = defaultdict[_Key, asyncio.Semaphore](lambda: asyncio.Semaphore(MAX_PROCESSES))
        self._idle = defaultdict[_Key, list[_Process]](list)
        self._started: set[_Process] = set()

    async def call(self, function: ScoreFunction, sandbox: SandboxSettings, call: Call) -> Outcome:
        """Raises what the sandbox does when it cannot run a command."""
        key = function, sandbox
        async with self._slots[key]:
            idle = self._idle[key] = [each for each in self._idle[key] if each.is_usable]
            process = idle.pop() if idle else self._start(function, sandbox, call)
            outcome = await process.call(call)
            self._idle[key].append(process)
            return outcome

    async def close(self) -> None:
        for process in self._started:
            process.stop()
        await asyncio.gather(*(each.running for each in self._started), return_exceptions=True)

    def _start(self, function: ScoreFunction, sandbox: SandboxSettings, call: Call) -> "_Process":
        seconds = max(IMPORT_SECONDS, call.seconds)
        process = _Process(self._scratch, seconds, partial(self._run, function, sandbox, seconds))
        self._started.add(process)
        process.running.add_done_callback(lambda _: self._started.discard(process))
        return process

    async def _run(
        self, function: ScoreFunction, sandbox: SandboxSettings, seconds: float, workspace: Path
    ) -> Exit:
        source = workspace.with_name("source")
        source.mkdir()
        await asyncio.to_thread(restore_tree, self._sealed, function.source, source)
        shutil.copyfile(score_worker.__file__, workspace / _PROGRAM)
        script = f'exec python -IB {_PROGRAM} {shlex.quote(function.python)} "$TESTS_DIR" {seconds}'
        command = Command(script, workspace, math.inf, tests=source)
        return await open_sandbox(sandbox, self._hidden).run(command)


class _Process:
    """One run of `score_worker`. A command has no standard input, so they talk by named pipes."""

    def __init__(
        self, scratch: Path, import_seconds: float, run: Callable[[Path], Awaitable[Exit]]
    ) -> None:
        loop = asyncio.get_running_loop()
        self._import_seconds = import_seconds
        self._requests: asyncio.Future[asyncio.WriteTransport] = loop.create_future()
        self._replies = asyncio.StreamReader(_MAX_REPLY_BYTES)
        self._idling = loop.call_later(IDLE_SECONDS, self.stop)
        self.running = asyncio.create_task(self._run(scratch, run))

    @property
    def is_usable(self) -> bool:
        return not (self.running.done() or self.running.cancelling())

    def stop(self) -> None:
        if self.is_usable:
            self.running.cancel()

    async def call(self, call: Call) -> Outcome:
        self._idling.cancel()
        limit = self._import_seconds + call.seconds + _GRACE_SECONDS
        reply = asyncio.create_task(self._exchange(call))
        try:
            await asyncio.wait([reply, self.running], timeout=limit, return_when="FIRST_COMPLETED")
            if reply.done() and (outcome := reply.result()):
                self._idling = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.stop)
                return outcome
            await asyncio.wait([self.running], timeout=_GRACE_SECONDS * reply.done())
        except BaseException:
            self.stop()  # Its late reply would be taken for the next call's.
            raise
        finally:
            reply.cancel()
        if self.running.done():
            return Outcome(error=_last_words(self.running.result()))
        self.stop()
        return Outcome(error="its process gave no reply, and was stopped")

    async def _exchange(self, call: Call) -> Outcome | None:
        requests = await asyncio.shield(self._requests)
        requests.write(json.dumps(call.model_dump()).encode() + b"\n")
        try:
            return Outcome.model_validate(json.loads(await self._replies.readline()))
        except ValueError:
            return None

    async def _run(self, scratch: Path, run: Callable[[Path], Awaitable[Exit]]) -> Exit:
        loop = asyncio.get_running_loop()
        with ExitStack() as stack:
            workspace = _workspace(stack, scratch)
            _, requests = _pipe(stack, workspace / score_worker.REQUESTS)
            replies, _ = _pipe(stack, workspace / score_worker.REPLIES)
            writer, _ = await loop.connect_write_pipe(asyncio.Protocol, requests)
            stack.callback(writer.abort)
            protocol = asyncio.StreamReaderProtocol(self._replies)
            reader, _ = await loop.connect_read_pipe(lambda: protocol, replies)
            stack.callback(reader.close)
            self._requests.set_result(writer)
            return await run(workspace)


def _workspace(stack: ExitStack, scratch: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    stack.callback(remove, folder)
    (folder / "workspace").mkdir()
    return folder / "workspace"


def _pipe(stack: ExitStack, path: Path) -> tuple[FileIO, FileIO]:
    """Both ends are held, so that neither side waits for the other to open its own."""
    os.mkfifo(path, 0o600)
    reading = stack.enter_context(FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK)))
    return reading, stack.enter_context(FileIO(path, "w"))


def _last_words(ended: Exit) -> str:
    """Why a process ended in a call, and where in the user's code it stood."""
    stack = ended.output.partition(_PROGRAM)[0] if _FRAME.search(ended.output) else ""
    frames = [
        f'  File "{Path(path).name}", line {line}, in {name}'
        for path, line, name in _FRAME.findall(stack)[:_MAX_FRAMES]
        if not path.startswith("<")
    ]
    trace = "\n".join(["\nTraceback (most recent call last):", *frames[::-1]]) if frames else ""
    if ended.output.startswith("Timeout ("):
        return f"it did not return in time; mend it, or raise score.timeout_seconds{trace}"
    if ended.limit:
        return f"its process met the sandbox's {ended.limit} limit"
    said = ended.output.strip().partition("\n")[0]
    return f"its process ended with status {ended.status}{said and ': '}{said}{trace}"
