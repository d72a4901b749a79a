"""Reading a pipe that a container writes to.

Even a call that is told not to block waits for the pipe's lock, and a writer holds that for as long
as it splices from an idle socket, as BusyBox's `cat` does. So the calls are made on a thread.
"""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

_LAST_READ_SECONDS = 5


class Pipe:
    """Gives `sink` what comes from a descriptor, which it owns, and then b"" at its end."""

    def __init__(self, descriptor: int, sink: Callable[[bytes], None]) -> None:
        self.ended = False
        self._descriptor, self._sink = descriptor, sink
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "pipe")
        self._reading: Future[bytes | None] | None = None
        os.set_blocking(descriptor, False)
        self._loop.add_reader(descriptor, self._begin)

    def read(self) -> None:
        """Take what is left, once its writers have been ended."""
        with suppress(TimeoutError):
            for _ in range(1 + bool(self._reading)):
                if not self.ended:
                    reading = self._reading or self._begin()
                    reading.result(_LAST_READ_SECONDS)
                    self._finish(reading)

    def close(self) -> None:
        if not self.ended:
            self.ended = True
            self._loop.remove_reader(self._descriptor)
            self._thread.submit(os.close, self._descriptor)
            self._thread.shutdown(wait=False)

    def _begin(self) -> Future[bytes | None]:
        self._loop.remove_reader(self._descriptor)
        self._reading = self._thread.submit(self._take)
        self._reading.add_done_callback(self._report)
        return self._reading

    def _take(self) -> bytes | None:
        """One read takes all that a pipe can hold."""
        try:
            return os.read(self._descriptor, 1 << 20)
        except BlockingIOError:
            return None

    def _report(self, reading: Future[bytes | None]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._finish, reading)

    def _finish(self, reading: Future[bytes | None]) -> None:
        if reading is not self._reading or self.ended:
            return
        self._reading, data = None, reading.result()
        if data == b"":
            self.close()
        else:
            self._loop.add_reader(self._descriptor, self._begin)
        if data is not None:
            self._sink(data)
