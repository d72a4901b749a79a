"""Which runs this controller drives.

Served controllers share their replicas, so several may drive one run. An embedded one has replicas
of its own, and would take another's for dead, so it must have its run to itself.
"""

import asyncio
from typing import IO

from massloop.adapters.home import Home
from massloop.errors import InputError

_PATIENCE = 15
"""Seconds to wait for a process that is on its way out."""


class Claims:
    def __init__(self, home: Home, *, embedded: bool) -> None:
        self._home = home
        self._embedded = embedded
        self._held: dict[str, IO[bytes]] = {}

    def covers(self, run: str) -> bool:
        """A served controller takes up any run that is free; an embedded one, only when asked."""
        return run in self._held or (not self._embedded and self._try(run))

    async def take(self, run: str) -> None:
        for _ in range(_PATIENCE * 5):
            if run in self._held or self._try(run):
                return
            await asyncio.sleep(0.2)
        raise InputError(
            f"another process is driving run {run}; stop it first, or follow it with "
            f"massloop events {run} --follow"
        )

    def release(self, run: str) -> None:
        if not self._embedded and (lock := self._held.pop(run, None)):
            lock.close()

    def _try(self, run: str) -> bool:
        if lock := self._home.lock(f"run-{run}", shared=not self._embedded):
            self._held[run] = lock
        return lock is not None
