"""Private copies of the workspace, in which agents work unseen by one another."""

import asyncio

from massloop.adapters.job import Job
from massloop.adapters.sandbox.port import Sandbox
from massloop_executor.workspace import Workspace


class Branches:
    """The shared workspace's locks cover these too, so that one snapshot is true of them all."""

    def __init__(self, job: Job, sandbox: Sandbox, trees: dict[str, str]) -> None:
        self._job = job
        self._sandbox = sandbox
        self._trees = trees
        self._open: dict[str, Workspace] = {}
        self._opening = asyncio.Lock()

    async def open(self, name: str, start: str | None) -> Workspace:
        """`start` is the tree that it begins as, if this is its first use."""
        async with self._opening:
            if name not in self._open:
                tree = self._trees.get(name, start)
                self._open[name] = Workspace(self._job, self._sandbox, tree, f"branches/{name}")
                await self._open[name].restore()
        return self._open[name]

    async def store(self) -> None:
        for name, workspace in self._open.items():
            if workspace.used:
                self._trees[name] = await workspace.store()

    async def remove(self) -> None:
        for workspace in self._open.values():
            await workspace.remove()
