"""A command's output, read on a thread.

A command can hold its pipe's lock for as long as it splices from an idle socket. Whoever reads then
waits, even if told not to, and the limits must still be watched.
"""

import errno
import os
from threading import Thread

_LAST_READ_SECONDS = 10
"""The pipe ends with the command, unless that passed it to another."""


class Output:
    def __init__(self, pipe: int, most_bytes: int) -> None:
        self.data = bytearray()
        self._pipe, self._most_bytes = pipe, most_bytes
        self._thread = Thread(target=self._read, daemon=True)

    def begin(self) -> None:
        try:
            self._thread.start()
        except RuntimeError:
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)) from None

    def finish(self) -> None:
        self._thread.join(_LAST_READ_SECONDS)

    def _read(self) -> None:
        while len(self.data) <= self._most_bytes and (data := os.read(self._pipe, 1 << 16)):
            self.data += data
