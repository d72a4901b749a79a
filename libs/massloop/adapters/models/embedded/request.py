"""A request on its way from the event loop to the engine's thread."""

import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from massloop.adapters.models.port import Reply, Request
from massloop.domain.settings import ModelSettings, Quantization


@dataclass(frozen=True)
class Weights:
    """What one engine runs."""

    name: str
    revision: str | None = None
    quantization: Quantization = "auto"


@dataclass(frozen=True)
class Submission:
    request: Request
    settings: ModelSettings
    adapter: str
    context_tokens: int
    placed_at: float = field(default_factory=time.monotonic)
    reply: Future[Reply] = field(default_factory=Future)
    """Never marked as running, so that the caller can cancel it at any time."""

    def answer(self, outcome: Reply | Exception) -> None:
        with suppress(InvalidStateError):
            if isinstance(outcome, Exception):
                self.reply.set_exception(outcome)
            else:
                self.reply.set_result(outcome)
