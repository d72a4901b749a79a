"""Telling a server that has gone silent from one that is slow, or has a queue.

A reply comes whole, so its own request shows no progress. Other replies do, and where there are
none the server is asked for one token. Its list of models would not do: that is still served when
the engine behind it hangs. A server with one slot answers nothing while it writes, so a request
also gets the time that its tokens would take at the pace that this server has shown.

A stalled request is given up, as an outage, at the first of `limits.outage_seconds`, the end of its
episode's time and the end of `budget.hours`. The test's one token is not charged to the run.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from pydantic import JsonValue

from massloop.adapters.models.patience import PATIENCE
from massloop.domain.documents import JsonObject
from massloop.errors import OutageError

QUIET_SECONDS = 30.0
"""After this long with no reply to anyone, the server is tested. After twice it, it has stalled."""
_RETRIED_SECONDS = 15.0
"""A request that comes this soon after one was given up goes on with its count."""
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
_UNLIMITED_TOKENS = 4_096

T = TypeVar("T")


class StalledError(OutageError):
    """A request was given up, since the server has shown no sign of working on it."""


class StallWatch:
    """For one server, and one event loop."""

    def __init__(self, url: str, ask: Callable[[JsonObject], Awaitable[object]]) -> None:
        """`ask` sends a chat request, and has `heard` called if it is answered."""
        self._url, self._ask = url, ask
        self._heard_at = self._asked_at = -math.inf
        """When the latest reply came, and when the latest request to have one was sent."""
        self._recent = deque[tuple[float, int]](maxlen=32)
        """The seconds and tokens of replies, with their prompts and their time in the queue."""
        self._given_up = (-math.inf, -math.inf)
        """When a request last was, and when that silence had begun."""
        self._test: asyncio.Task[None] | None = None
        self._waiting = 0

    def heard(self, sent_at: float, answer: JsonValue) -> None:
        """A chat request was answered or refused."""
        self._heard_at, self._asked_at = time.monotonic(), max(self._asked_at, sent_at)
        usage = answer.get("usage") if isinstance(answer, dict) else None
        tokens = usage.get("completion_tokens") if isinstance(usage, dict) else None
        if isinstance(tokens, int) and tokens > 0:
            self._recent.append((self._heard_at - sent_at, tokens))

    async def over(self, call: Awaitable[T], chat: JsonObject | None) -> tuple[T, float]:
        """The call's result, and the seconds that a stall cost it. `chat` is its body, if any."""
        task = asyncio.ensure_future(call)
        self._waiting += 1
        try:
            lost = await self._watch(task, chat)
            return task.result(), lost
        finally:
            if not task.cancel() and not task.cancelled():
                task.exception()  # Or asyncio would log it as never retrieved.
            self._waiting -= 1
            if self._test and not self._waiting:
                self._test.cancel()

    async def _watch(self, task: "asyncio.Future[T]", chat: JsonObject | None) -> float:
        patience, start = PATIENCE.get(), time.monotonic()
        allowed = patience.seconds_from(start)
        quiet = min(QUIET_SECONDS, allowed / 3)
        when, began = self._given_up
        began = began if start - when < _RETRIED_SECONDS else start
        lost, stalled_since, overtaken_at = 0.0, None, math.inf
        pause = quiet
        while True:
            done = bool((await asyncio.wait([task], timeout=pause))[0])
            now, pause = time.monotonic(), quiet / 10
            likely, longest = self._writing_seconds(chat)
            if stalled_since is not None and (done or self._heard_at > stalled_since):
                # Time that a reply of this length can take is the episode's own.
                lost += now - stalled_since if now - stalled_since > likely else 0
                stalled_since = None
                await self._report("")
            if done:
                return lost
            since = max(start, self._heard_at)
            silence = now - max(began, self._heard_at)
            spent = now - since >= allowed or silence >= max(patience.outage_seconds, allowed)
            if (spent or now >= max(patience.deadline, start + allowed)) and now - since >= max(
                2 * quiet, likely
            ):
                self._given_up = (now, now - silence)
                raise self._stalled(f"it has answered nothing for {silence:.0f} s", silence)
            # Until a later request is answered, this one may be in a queue.
            overtaken_at = min(overtaken_at, now if self._asked_at > start else math.inf)
            useless = now - max(overtaken_at, patience.deadline) >= patience.outage_seconds
            if now - overtaken_at >= max(allowed, 0 if useless else longest):
                words = f"it answers others, but has not answered a request in {now - start:.0f} s"
                raise self._stalled(words, 0)
            if chat and now - since >= quiet and (self._test is None or self._test.done()):
                self._test = asyncio.create_task(self._ask_for_a_token(chat, quiet))
            if stalled_since is None and now - since >= 2 * quiet:
                stalled_since = since
                await self._report(
                    f"the model server {self._url} has stalled: it has answered nothing for over "
                    f"{silence:.0f} s. Check that it is working"
                )
            if overtaken_at <= now:
                # Nothing above can be due sooner, and a thousand long calls may be waiting here.
                pause = max(pause, min(since + quiet, overtaken_at + allowed) - now)

    def _writing_seconds(self, chat: JsonObject | None) -> tuple[float, float]:
        """How long a request may take on its own, and how long at the very most, as of late."""
        if not chat or not self._recent:
            return 0, 0
        limits = (limit for limit in map(chat.get, _LIMIT_FIELDS) if isinstance(limit, int))
        tokens = next(limits, _UNLIMITED_TOKENS)
        paces = [seconds / written for seconds, written in self._recent]
        # Short replies are mostly overhead, so their pace alone would excuse any silence.
        likely = min(2 * tokens * min(paces), 10 * max(self._recent)[0])
        return likely, 4 * tokens * max(paces)

    async def _ask_for_a_token(self, chat: JsonObject, rest: float) -> None:
        field = next((name for name in _LIMIT_FIELDS if name in chat), _LIMIT_FIELDS[0])
        messages: JsonValue = [{"role": "user", "content": "Hi"}]
        with suppress(Exception):
            await self._ask({"model": chat["model"], "messages": messages, field: 1})
        await asyncio.sleep(rest / 2)

    async def _report(self, words: str) -> None:
        if report := PATIENCE.get().report:
            await report(words)

    def _stalled(self, cause: str, seconds: float) -> StalledError:
        error = StalledError(
            f"the model server {self._url} has stalled: {cause}. Restart it, or if it is only "
            "that slow, raise limits.outage_seconds"
        )
        error.seconds = seconds
        return error
