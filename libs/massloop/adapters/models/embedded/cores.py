"""As many threads as there are free cores.

PyTorch's threads spin while they wait for each other. With one of two cores taken by another
program, two threads were up to ten times slower than one.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# A pass with too many threads is lost time, so the next try comes this many times its length later.
RETRY_FACTOR = 10


class Cores:
    def __init__(self, most: int) -> None:
        self.threads = self._most = most
        self._retry_at = 0.0

    @contextmanager
    def fitted(self) -> Iterator[None]:
        before = torch.get_num_threads()
        if self.threads != before:
            torch.set_num_threads(self.threads)
        started, cpu = time.monotonic(), time.process_time()
        try:
            yield
        finally:
            if self.threads != before:
                torch.set_num_threads(before)
        self.note(started, time.monotonic(), time.process_time() - cpu)

    def note(self, started: float, ended: float, cpu_seconds: float) -> None:
        seconds = ended - started
        if self.threads > 1 and cpu_seconds < 0.7 * self.threads * seconds:
            self.threads = max(int(cpu_seconds / seconds), 1)
            self._retry_at = ended + RETRY_FACTOR * seconds
        elif ended >= self._retry_at:
            self.threads = self._most
