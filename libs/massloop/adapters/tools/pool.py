"""The processes of a user's own tools, kept between calls.

A tool's code is never stored or sent: it may hold credentials, and it runs unconfined, beside the
executor's keys. So a server that other people use runs only what its operator has installed, as the
operator wrote it down. A run there only chooses among those, and says which code it expects.
"""

import asyncio
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from massloop.adapters.tools.credentials import ENV_FILE, variables_for
from massloop.adapters.tools.process import Process, StartError
from massloop.domain.documents import JsonObject, digest_of
from massloop.domain.tools import OwnTool, ToolSettings
from massloop.errors import FatalError, InputError, OutageError

INSTALLED = "MASSLOOP_TOOLS"
MAX_FUNCTION_CALLS, MAX_SERVER_CALLS = 8, 64
"""At once, for one entry. A function has a process for each, and a server one for all."""

Installed = Sequence[ToolSettings] | None
"""The only tools that may run. None where whoever starts a run owns the machine."""


def local_entry(entry: ToolSettings, installed: Installed) -> ToolSettings:
    """What this machine runs for a run's `entry`. Raises FatalError."""
    if installed is None:
        return entry
    alike = [each for each in installed if each.origin == entry.origin]
    if not alike:
        raise FatalError(
            f"the tool `{entry.origin}` is not installed here. With a shared server, only the "
            f"tools in the file that {INSTALLED} names may run (in the Helm chart, see `tools`)."
        )
    chosen = next((each for each in alike if each.only == entry.only), alike[0])
    return chosen.model_copy(update={"source": entry.source})


def private_paths(installed: Installed) -> set[Path]:
    """What no command may read. A folder that holds this Python is needed, and cannot be hidden."""
    folders = {Path(entry.folder).resolve() for entry in installed or ()}
    python = Path(sys.prefix).resolve()
    return {folder / ENV_FILE if python.is_relative_to(folder) else folder for folder in folders}


def changed_file(entry: ToolSettings) -> Path | None:
    """The first file of its code that is not as `source` has it."""
    for name, digest in entry.source.items():
        path = Path(entry.folder, name)
        if not path.is_file() or digest_of(path.read_bytes()) != digest:
            return path
    return None


class ToolPool:
    def __init__(self, installed: Installed = None, *, pinned: bool = True) -> None:
        """With `pinned`, code runs only while it is what the run began with."""
        self._installed, self._pinned = installed, pinned
        self._slots: dict[str, asyncio.Semaphore] = {}
        self._processes = defaultdict[str, list[Process]](list)

    async def describe(self, entry: ToolSettings) -> tuple[OwnTool, ...]:
        """As it is now, so by a new process. Raises InputError."""
        try:
            process = self._start(local_entry(entry, self._installed))
        except FatalError as error:
            raise InputError(str(error)) from None
        try:
            return await process.tools()
        except StartError as error:
            raise InputError(f"the tool `{entry.origin}` cannot be used: {error}") from None
        finally:
            process.stop()
            await asyncio.wait([process.running])

    async def call(
        self, entry: ToolSettings, tool: OwnTool, arguments: JsonObject, limit: int, seconds: float
    ) -> str:
        local = local_entry(entry, self._installed)
        seconds = min(seconds, entry.timeout_seconds, local.timeout_seconds)
        # A server may have gone away since the last call, or under another one.
        for _ in range(2 if local.mcp and not tool.side_effects else 1):
            async with self._process(local) as process:
                try:
                    offered = {each.name: each for each in await process.tools()}
                except StartError as error:
                    raise OutageError(f"the tool `{entry.origin}` cannot start: {error}") from None
                if (now := offered.get(tool.name)) is None or now.side_effects > tool.side_effects:
                    raise FatalError(
                        f"`{entry.origin}` does not offer {tool.name} here, or not as read-only. "
                        "Put that right and resume, or start a new run."
                    )
                reply = await process.call(tool.name, arguments, limit, seconds)
            if not reply.broken:
                break
        return reply.text

    async def close(self) -> None:
        processes = [process for each in self._processes.values() for process in each]
        for process in processes:
            process.stop()
        await asyncio.gather(*(each.running for each in processes), return_exceptions=True)

    @asynccontextmanager
    async def _process(self, entry: ToolSettings) -> AsyncIterator[Process]:
        key = entry.model_dump_json(exclude={"offers"})
        most = MAX_SERVER_CALLS if entry.mcp else MAX_FUNCTION_CALLS
        async with self._slots.setdefault(key, asyncio.Semaphore(most)):
            alive = self._processes[key] = [p for p in self._processes[key] if not p.running.done()]
            free = [each for each in alive if not each.retired and (entry.mcp or not each.users)]
            if not free:
                alive += (free := [self._start(entry)])
            with free[0] as process:
                yield process

    def _start(self, entry: ToolSettings) -> Process:
        if self._pinned and (path := changed_file(entry)):
            raise FatalError(
                f"{path} is missing, or is not the code that the run has for `{entry.origin}`. "
                "Make the two the same, or start a new run."
            )
        return Process(entry, *variables_for(entry, inherit=self._installed is None))


def describe_here(entries: Sequence[ToolSettings]) -> list[tuple[OwnTool, ...]]:
    """Raises InputError."""
    return asyncio.run(describe_all(ToolPool(), entries))


async def describe_all(
    pool: ToolPool, entries: Sequence[ToolSettings]
) -> list[tuple[OwnTool, ...]]:
    """Raises InputError, with what is wrong with each."""
    found = await asyncio.gather(*map(pool.describe, entries), return_exceptions=True)
    for each in found:
        if isinstance(each, BaseException) and not isinstance(each, InputError):
            raise each
    if problems := [str(each) for each in found if isinstance(each, InputError)]:
        raise InputError("\n".join(problems))
    return [each for each in found if isinstance(each, tuple)]
