"""Waits that are not the episode's own time, as for room to run, and waits that must finish."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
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


async def uninterrupted(step: Awaitable[T]) -> T:
    """Wait to the end. A cancellation that comes meanwhile is raised then."""
    future, cancelled = asyncio.ensure_future(step), None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        future.exception()  # Or asyncio would log it as never retrieved.
        raise cancelled
    return future.result()
