"""The folder that an episode's agents share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from massloop.adapters.artifacts.trees import Tree, TreeTooLargeError, put_tree, restore_tree
from massloop.adapters.job import Job
from massloop.adapters.sandbox.port import Command, Exit, Sandbox
from massloop.adapters.sandbox.supervisor.main import remove
from massloop.domain.documents import clip, encodable
from massloop_executor import folders
from massloop_executor.budget import Ended
from massloop_executor.files import Files

MAX_COMMAND_BYTES = 100_000


class Workspace:
    def __init__(
        self, job: Job, sandbox: Sandbox, tree: str | None, folder: str = "workspace"
    ) -> None:
        self.files = Files(job.scratch.resolve() / folder, job.task.protected)
        self.tree = tree
        """The last state of it that was stored."""
        self.opened = False
        """Whether it has a folder. A text task has none, unless its workflow asks for one."""
        self.used = False
        """Whether it may have changed since then."""
        self.file_tool = asyncio.Lock()
        """Held by a file tool, so that two workers' edits of one file both stand."""
        self._store = job.artifacts
        self._sandbox = sandbox
        self._limits = job.settings.sandbox
        self._users = 0
        self._held = False
        self._freed = asyncio.Event()

    async def restore(self) -> None:
        """Make the folder what `tree` says."""
        await self.remove()
        self.files.root.mkdir(parents=True)
        self.opened = self.used = True
        if self.tree:
            await asyncio.to_thread(restore_tree, self._store, self.tree, self.files.root)

    async def remove(self) -> None:
        if self.files.root.exists():
            await asyncio.to_thread(remove, self.files.root)

    async def store(self) -> str:
        def put() -> str:
            if not self.opened:
                return self.tree or self._store.put_document(Tree())
            folders.make_storable(self.files.root)
            return put_tree(self._store, self.files.root, self._limits.workspace_mb << 20)

        try:
            self.tree = await asyncio.to_thread(put)
        except TreeTooLargeError:
            raise Ended("workspace_full") from None
        self.used = False
        return self.tree

    async def run(self, script: str, seconds_left: float) -> Exit:
        if "\0" in script or len(script.encode()) > MAX_COMMAND_BYTES:
            return Exit(126, "the command is too long, or holds a zero byte")
        if seconds_left <= 0:
            return Exit(124, "", "time")
        root, self.used = self.files.root, True
        seconds = min(self._limits.timeout_seconds, seconds_left)
        ended = await self._sandbox.run(Command(script, root, seconds, self.files.protected))
        root.chmod(0o700)  # The command may have locked the next one out.
        # Not every sandbox hides where the workspace is, and that differs on each attempt.
        output = ended.output.replace(f"{root}/", "").replace(str(root), ".")
        return replace(ended, output=encodable(output))

    @asynccontextmanager
    async def shared(self) -> AsyncIterator[None]:
        """For a tool call, which may run beside others."""
        while self._held:
            await self._freed.wait()
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            self._wake()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """For a handoff: its checks and snapshot see no tool call half done."""
        while self._held or self._users:
            await self._freed.wait()
        self._held = True
        try:
            yield
        finally:
            self._held = False
            self._wake()

    def _wake(self) -> None:
        self._freed.set()
        self._freed.clear()


def describe(ended: Exit, limit: int) -> str:
    """A command's output and, if it failed, how, in at most `limit` characters."""
    how = f"stopped at the {ended.limit} limit" if ended.limit else f"exit {ended.status}"
    lines = [ended.output.strip("\n"), f"[{how}]" if ended.status else ""]
    return clip("\n".join(filter(None, lines)), limit)
