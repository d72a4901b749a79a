"""When a command may start, where commands share this process's limit of memory.

Few commands come near `sandbox.memory_mb`, and two of the default size do not fit in 8 GiB. So at
first a command waits only until a good part of the memory is free, and its supervisor ends it if
the memory runs short after all. Its episode is then tried again, and for an hour each command is
admitted only beside others whose whole limits fit with its own.
"""

import asyncio
import logging
import math
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import psutil

from massloop.adapters.sandbox.supervisor.cgroup import Memory, limited_memory
from massloop.adapters.sandbox.waits import paused
from massloop.errors import OutageError

STRICT_SECONDS = 3_600
_PAUSE_SECONDS = 0.02

logger = logging.getLogger(__name__)


class MemoryShortError(OutageError):
    """The machine's memory ran out under a command that kept to its limit."""


@dataclass(eq=False)
class _Claim:
    owner: object
    size: int


class Admission:
    def __init__(self, memory: Memory | None) -> None:
        self._memory = memory
        self._lock = threading.Lock()  # A process may run several event loops.
        self._waiting: list[_Claim] = []
        self._running: list[_Claim] = []
        self._strict_until = -math.inf

    def room(self) -> float:
        """What all commands together can have, beside this process."""
        if not (memory := self._memory):
            return math.inf
        return memory.limit - memory.margin - psutil.Process().memory_info().rss

    @asynccontextmanager
    async def admitted(self, owner: object, size: int, seconds: float) -> AsyncIterator[None]:
        """In order of arrival.

        A command whose `owner` has one running never waits, since that one may be waiting for it.
        Nor does a server, with no limit of `seconds`, which would keep others out for ever.
        """
        if not self._memory or math.isinf(seconds):
            yield
            return
        claim = _Claim(owner, size)
        with self._lock:
            self._waiting.append(claim)
        try:
            with paused():
                while not self._admit(claim, self._memory):  # noqa: ASYNC110 - nothing signals it.
                    await asyncio.sleep(_PAUSE_SECONDS)
            yield
        except MemoryShortError:
            logger.warning("memory ran short, so commands now wait until their whole limits fit")
            self._strict_until = time.monotonic() + STRICT_SECONDS
            raise
        finally:
            with self._lock:
                (self._running if claim in self._running else self._waiting).remove(claim)

    def _admit(self, claim: _Claim, memory: Memory) -> bool:
        with self._lock:
            follows = any(other.owner is claim.owner for other in self._running)
            if follows or (claim is self._waiting[0] and self._fits(claim, memory)):
                self._waiting.remove(claim)
                self._running.append(claim)
                return True
            return False

    def _fits(self, claim: _Claim, memory: Memory) -> bool:
        if not self._running:
            return True
        if time.monotonic() < self._strict_until:
            return claim.size + sum(other.size for other in self._running) <= self.room()
        return min(claim.size, memory.limit // 4) <= memory.free() - memory.margin


ADMISSION = Admission(limited_memory())
