"""What one caller, and all of them together, may ask of a controller."""

import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Literal, NoReturn

import grpc
from prometheus_client import Counter as Metric

from massloop.adapters.log.port import MAX_RECORD_BYTES
from massloop.adapters.rpc.guard import operator
from massloop.adapters.rpc.transport import Context
from massloop.errors import InputError

Sized = Literal["artifact", "act", "settings", "name"]
Stream = Literal["log", "artifact"]

BYTES: dict[Sized, int] = {
    "artifact": 4 << 30,
    "act": MAX_RECORD_BYTES,
    "settings": 64 << 10,
    "name": 256,
}
CALLS_A_SECOND = 100
BURST = 1_000
STREAMS_EACH = 32
STREAMS_IN_ALL = 128
"""Both hold for each kind of stream apart, so that followers cannot keep an upload out."""
_CALLERS = 4_096

REFUSED = Metric("massloop_requests_refused", "Requests that were past a limit.", ["limit"])
for _limit in ("size", "rate", "streams"):
    REFUSED.labels(_limit)


def require_size(what: Sized, size: int) -> None:
    if size > BYTES[what]:
        REFUSED.labels("size").inc()
        raise InputError(
            f"the server takes no {what} of more than {BYTES[what]:,} bytes; send a smaller one"
        )


class Limits:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()
        """For each recent caller: the calls that it had left, and when."""
        self.streams: dict[Stream, Counter[str]] = {"log": Counter(), "artifact": Counter()}

    async def call(self, context: Context) -> None:
        caller, now = _caller(context), self._clock()
        left, then = self._buckets.pop(caller, (BURST, now))
        left = min(left + (now - then) * CALLS_A_SECOND, BURST)
        self._buckets[caller] = (left - (left >= 1), now)
        if len(self._buckets) > _CALLERS:
            self._buckets.popitem(last=False)
        if left < 1:
            await _refuse(context, "rate", f"{CALLS_A_SECOND} calls a second from one caller")

    @asynccontextmanager
    async def stream(self, kind: Stream, context: Context) -> AsyncIterator[None]:
        caller, streams = _caller(context), self.streams[kind]
        if streams[caller] >= STREAMS_EACH:
            await _refuse(context, "streams", f"{STREAMS_EACH} {kind} streams from one caller")
        if streams.total() >= STREAMS_IN_ALL:
            await _refuse(context, "streams", f"{STREAMS_IN_ALL} {kind} streams in all")
        streams[caller] += 1
        try:
            yield
        finally:
            streams[caller] -= 1
            if not streams[caller]:
                del streams[caller]


def _caller(context: Context) -> str:
    """A token's name and a host. A new connection from there is no new caller."""
    return f"{operator('')} {context.peer().rpartition(':')[0]}"


async def _refuse(context: Context, limit: str, words: str) -> NoReturn:
    REFUSED.labels(limit).inc()
    await context.abort(
        grpc.StatusCode.RESOURCE_EXHAUSTED, f"the server takes {words}; try again shortly"
    )
