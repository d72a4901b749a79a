"""Time that a command spends waiting for room to run, which is not the episode's own."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Pause = Callable[[], AbstractContextManager[None]]

_pause = ContextVar[Pause]("pause", default=nullcontext)


@contextmanager
def pausing(pause: Pause) -> Iterator[None]:
    """In this block, and the tasks that it starts, each such wait is inside a `pause()`."""
    token = _pause.set(pause)
    try:
        yield
    finally:
        _pause.reset(token)


def paused() -> AbstractContextManager[None]:
    return _pause.get()()
