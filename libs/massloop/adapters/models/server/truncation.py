"""Noticing that a server cuts prompts to its context without saying so.

The sign is a count of prompt tokens that is too low for the text, or sits at a power of two. A
sign is no proof, so the server is then sent a prompt twice as long, of known length.
"""

import asyncio
from collections.abc import Awaitable, Callable

from massloop.adapters.models.port import ContextOverflowError, Request

_SHORTEST_CONTEXT = 256
_NEAR = 8
"""A server may keep a few tokens for its template or its reply."""
_WORD = " something"
"""One token, and long enough that a count which is guessed from characters is no lower."""

Count = Callable[[str], Awaitable[int]]
"""Sends a text, and gives the server's count of its tokens. Raises ContextOverflowError."""


class Truncation:
    def __init__(self) -> None:
        self.cuts_at: int | None = None
        self._sound_below: float = _SHORTEST_CONTEXT - _NEAR
        self._testing = asyncio.Lock()

    async def check(self, request: Request, tokens: int, count: Count) -> None:
        """Raises ContextOverflowError if the prompt that was counted so was cut."""
        if tokens < self._sound_below:
            return
        texts = [message.content for message in request.messages]
        texts += [call.arguments for message in request.messages for call in message.tool_calls]
        too_few = sum(len(text.split()) for text in texts) > 1.2 * tokens
        if too_few or abs(tokens - 2 ** (tokens + _NEAR).bit_length() // 2) <= _NEAR:
            async with self._testing:
                if self.cuts_at is None and tokens >= self._sound_below:
                    await self._test(tokens, count)
        if self.cuts_at and (too_few or abs(tokens - self.cuts_at) <= _NEAR):
            raise ContextOverflowError(
                f"the server cuts prompts to {self.cuts_at:,} tokens; give it a longer context"
            )

    async def _test(self, tokens: int, count: Count) -> None:
        words = 2 * tokens + 8 * _NEAR
        try:
            counted = await count(_WORD * words)
            if counted >= words - _NEAR:
                self._sound_below = words
            elif await count("Hi") < counted // 2:
                self.cuts_at = counted
            else:
                self._sound_below = float("inf")  # Its counts mean nothing.
        except ContextOverflowError:
            self._sound_below = float("inf")
