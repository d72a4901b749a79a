"""How long the work in hand may wait on a model server that has gone silent.

It is a context variable, so that it holds for every request that the work makes, however deep.
"""

import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from massloop.domain.settings import Limits

LEAST_SECONDS = 10.0
"""Whatever the limits, a server gets this long to show that it is alive."""


@dataclass(frozen=True)
class Patience:
    outage_seconds: float = Limits().outage_seconds
    deadline: float = math.inf
    """By the monotonic clock: when the episode's time or the run's hours are up."""
    report: Callable[[str], Awaitable[None]] | None = None
    """Is told of a stall in words, and with an empty string that it is over."""

    def seconds_from(self, start: float) -> float:
        return max(min(self.outage_seconds, self.deadline - start), LEAST_SECONDS)


PATIENCE = ContextVar("patience", default=Patience())  # noqa: B039 - It is frozen.


@contextmanager
def waiting(patience: Patience) -> Iterator[None]:
    token = PATIENCE.set(patience)
    try:
        yield
    finally:
        PATIENCE.reset(token)


def within(seconds: float) -> Patience:
    """The present patience, with no more than this much time left."""
    present = PATIENCE.get()
    return replace(present, deadline=min(present.deadline, time.monotonic() + seconds))
