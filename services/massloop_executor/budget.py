"""An episode's limits on tokens, turns and time, shared by all its agents."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import monotonic
from typing import Literal

from massloop.adapters.models.patience import waiting, within
from massloop.adapters.models.port import (
    Model,
    PromptError,
    RefusedInputError,
    Reply,
    Request,
)
from massloop.domain.documents import encodable
from massloop.domain.settings import EpisodeSettings
from massloop_executor.state import Spent

Outcome = Literal[
    "completed",
    "max_tokens",
    "max_turns",
    "timeout",
    "loop",
    "malformed",
    "context_full",
    "workspace_full",
    "empty",
    "refused",
    "crashed",
    "no_answer",
    "no_calls",
]


class Ended(Exception):
    """The episode is over without a final answer. That is a result, not a fault."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome: Outcome = outcome


class Budget:
    def __init__(self, settings: EpisodeSettings, seconds: float, spent: Spent) -> None:
        self.workers = 0
        """How many are running. They share the tokens that are left."""
        self._settings = settings
        self._seconds = seconds
        self._spent = spent
        self._began = monotonic() - spent.seconds
        self._waits: list[tuple[float, float]] = []
        self._reserved: list[int] = []
        self._call_ended = asyncio.Event()

    def seconds_used(self) -> float:
        """Time so far, less outages. One that several workers sat through counts once."""
        waited, until, now = 0.0, -math.inf, monotonic()
        for start, end in sorted(self._waits):
            waited += max(0.0, min(end, now) - max(start, until))
            until = max(until, end)
        return now - self._began - waited

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """For calls to the store and the log, which wait out a short outage without saying so."""
        start, place = monotonic(), len(self._waits)
        self._waits.append((start, math.inf))
        try:
            yield
        finally:
            self._waits[place] = (start, monotonic())

    def seconds_left(self) -> float:
        return self._seconds - self.seconds_used()

    def is_last_turn(self) -> bool:
        """Whether the turns that are left only let each worker, and the orchestrator, report."""
        return self._settings.max_turns - self._spent.turns <= self.workers + 1

    async def check_time(self) -> None:
        # Only a call's reply says whether it was waiting out an outage, so none is cut here.
        while self.seconds_left() <= 0:
            if not self._reserved:
                raise Ended("timeout")
            await self._call_ended.wait()

    async def chat(self, model: Model, request: Callable[[int], Request]) -> Reply:
        """Make and charge one call. `request` is told how many tokens it may ask for."""
        tokens = await self._grant()
        self._reserved.append(tokens)
        sized = request(min(tokens, self._settings.max_reply_tokens))
        room = max(tokens - self._settings.max_reply_tokens, 0)
        start = monotonic()
        try:
            with waiting(within(self.seconds_left())):
                reply = await model.chat(replace(sized, reasoning_tokens=room))
        except PromptError as error:
            self._spent.refusal = encodable(str(error))
            if isinstance(error, RefusedInputError):
                raise Ended("refused") from None
            raise
        finally:
            self._reserved.remove(tokens)
            self._call_ended.set()
            self._call_ended.clear()
        if reply.waited_seconds:
            self._waits.append((start, min(start + reply.waited_seconds, monotonic())))
        self._spent.turns += 1
        self._spent.truncated += reply.finish == "length"
        self._spent.input_tokens += reply.input_tokens
        self._spent.output_tokens += reply.output_tokens
        said = reply.message
        written = said.tool_calls or said.content.strip() or said.reasoning.strip()
        if written or reply.likelihoods or reply.problem or reply.reasoned:
            self._spent.model = encodable(reply.model)[:500] or "unnamed"
        return reply

    async def _grant(self) -> int:
        while True:
            await self.check_time()
            tokens = self._settings.max_tokens - self._spent.output_tokens - sum(self._reserved)
            turns = self._settings.max_turns - self._spent.turns - len(self._reserved)
            if tokens > 0 and turns > 0:
                share = math.ceil(tokens / max(1, self.workers - len(self._reserved)))
                return min(share, self._settings.max_reply_tokens + self._settings.reasoning_tokens)
            if not self._reserved:
                raise Ended("max_tokens" if tokens <= 0 else "max_turns")
            await self._call_ended.wait()
