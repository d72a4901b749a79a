"""Slowing all of a process's calls to one server down to its rate limit.

A refusal pauses them all, and halves how many may be in flight. Each round of replies adds one.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0
"""Where the server does not say how long."""


class Pace:
    def __init__(self) -> None:
        self.accepted_at = -math.inf
        self._window, self._in_flight = math.inf, 0
        self._resume_at = self._slowed_at = -math.inf
        self._pause = FIRST_PAUSE
        self._queue = deque[asyncio.Future[None]]()

    @property
    def seconds_paused(self) -> float:
        return max(self._resume_at - time.monotonic(), 0)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        slept_until = -math.inf
        try:
            while self._resume_at > slept_until or self._in_flight + 1 > self._window:
                if self._resume_at > slept_until:
                    slept_until = self._resume_at
                    await asyncio.sleep(self.seconds_paused)
                else:
                    self._queue.append(place := asyncio.get_running_loop().create_future())
                    await place
        except asyncio.CancelledError:
            self._wake()  # It may have been given a place.
            raise
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1
            self._wake()

    def accepted(self) -> None:
        self.accepted_at, self._pause = time.monotonic(), FIRST_PAUSE
        self._window += 1 / self._window

    def refused(self, sent_at: float, retry_after: float) -> None:
        """Call it within the turn. Those that were sent together slow the pace once."""
        now = time.monotonic()
        if sent_at >= self._slowed_at:
            self._slowed_at, self._window = now, max(min(self._window, self._in_flight) / 2, 1)
            retry_after = retry_after or self._pause
            self._pause = min(2 * self._pause, LONGEST_PAUSE)
        self._resume_at = max(self._resume_at, now + retry_after)

    def _wake(self) -> None:
        free = self._window - self._in_flight
        while self._queue and free >= 1:
            if not (place := self._queue.popleft()).done():
                place.set_result(None)
                free -= 1
