"""Requests to one server, with its outages waited out for a while."""

import json
import re
import time
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import TYPE_CHECKING

from pydantic import JsonValue
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception_type,
    wait_exponential,
    wait_random,
)

from massloop.adapters.models.patience import PATIENCE
from massloop.adapters.models.server.access import advice, has_openai_account, key_for
from massloop.adapters.models.server.clients import CONNECT_SECONDS, Clients
from massloop.adapters.models.server.stalls import StallWatch
from massloop.domain.documents import JsonObject, clip
from massloop.domain.settings import ModelSettings
from massloop.errors import FatalError, OutageError

if TYPE_CHECKING:
    from openai import APIStatusError

PATIENCE_SECONDS = 45.0
CHAT = "/chat/completions"

OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|maximum model length|max_model_len|n_ctx"
    r"|(prompt|input) is too long|input token count .* exceeds|`inputs` (tokens|must have less)"
    r"|max_tokens must be at least 1, got (0|-)|request entity too large",
    re.IGNORECASE,
)
# Some servers answer these with a 5xx or a 429, though waiting cannot help.
_LASTING = re.compile(rf"{OVERFLOW.pattern}|insufficient_quota", re.IGNORECASE)
# Only on the adapters' routes: elsewhere these words are in a model's name, or a proxy's error.
_BAD_ADAPTER = re.compile(r"\blora\b|_lora|adapter", re.IGNORECASE)
_backoff = wait_exponential(multiplier=0.5, max=10) + wait_random(0, 0.25)


class RefusedError(FatalError):
    """The server is up, and will not do what was asked."""

    def __init__(self, url: str, status: int, reason: str) -> None:
        super().__init__(f"the model server {url} refused a request ({status}): {reason}")
        self.status = status
        self.reason = reason


class UnreachableError(OutageError):
    def __init__(self, url: str, reason: str) -> None:
        super().__init__(
            f"the model server {url} is not available: {reason}. "
            "Check that it is running, and that model.url is its address."
        )


class _BusyError(Exception):
    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


@dataclass
class Wait:
    """The time that one call has lost, over all its requests."""

    seconds: float = 0


class Connection:
    def __init__(
        self, settings: ModelSettings, address: str | None = None, *, impatient: bool = False
    ) -> None:
        """With an `address`, that one replica. If it is down, the caller has others to try."""
        assert settings.url
        self.url = f"{settings.url} at {address}" if address else settings.url
        self._address = address
        self._key_name = settings.api_key_env
        self._key, self._advice = key_for(settings), advice(settings)
        self._patience = 0 if impatient else PATIENCE_SECONDS
        self._clients = Clients(settings.url, self._key, address, has_openai_account(settings))
        self._stalls = StallWatch(self.url, partial(self._send, CHAT))

    async def request(self, path: str, body: JsonObject | None, wait: Wait) -> JsonValue:
        """POST, or GET with no body. Raises RefusedError, FatalError or OutageError."""
        if not (self._key.isascii() and self._key.isprintable()):
            raise FatalError(f"{self._key_name} holds characters that no key has; set it again")
        before, started = wait.seconds, time.monotonic()
        failed_at = None

        def gives_up(state: RetryCallState) -> bool:
            nonlocal failed_at
            failed_at = failed_at or time.monotonic()
            spent = time.monotonic() - failed_at >= PATIENCE.get().seconds_from(failed_at)
            return spent or state.idle_for + state.upcoming_sleep > self._patience

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(_BusyError), wait=_pause, stop=gives_up, reraise=True
        )
        try:
            async for attempt in retrying:
                if attempt.retry_state.attempt_number > 1:
                    wait.seconds = before + time.monotonic() - started
                with attempt:
                    chat = body if path == CHAT else None
                    answer, lost = await self._stalls.over(self._send(path, body), chat)
        except _BusyError as error:
            down = UnreachableError(self.url, str(error))
            down.seconds = time.monotonic() - (failed_at or started)
            raise down from None
        wait.seconds += lost
        return answer

    async def close(self) -> None:
        await self._clients.close()

    async def _send(self, path: str, body: JsonObject | None) -> JsonValue:
        async with self._clients.one() as client:
            # Only now, since a thread has done the slow first import.
            from openai import APIConnectionError, APIStatusError

            sent_at = time.monotonic()
            try:
                text = await (
                    client.get(path, cast_to=str, options={"timeout": 2 * CONNECT_SECONDS})
                    if body is None
                    else client.post(path, cast_to=str, body=body)
                )
            except APIConnectionError as error:
                reason = self._censored(str(error.__cause__ or "") or str(error))
                raise (
                    UnreachableError(self.url, reason) if self._address else _BusyError(reason)
                ) from None
            except APIStatusError as error:
                if path == CHAT and error.status_code < 500:
                    self._stalls.heard(sent_at, None)
                raise self._classify(error, path) from None
        try:
            answer: JsonValue = json.loads(text)
        except ValueError:
            answer = text
        if path == CHAT:
            self._stalls.heard(sent_at, answer)
        return answer

    def _classify(self, error: "APIStatusError", path: str) -> Exception:
        status = error.status_code
        if status in (401, 403):
            # Its own words are left out, since they may quote part of the key.
            refusal = "refused the key" if self._key else "needs a key, and got none"
            return FatalError(f"the model server {self.url} {refusal} ({status}). {self._advice}")
        if 300 <= status < 400:
            to = self._censored(error.response.headers.get("location", "").partition("?")[0])
            return FatalError(
                f"the model server {self.url} redirects to {to or 'another place'} ({status}), "
                "which is never followed. If you trust that server, give its address as the url."
            )
        body = error.body
        if isinstance(body, dict):
            parts = (body.get(name) for name in ("message", "detail", "param", "code"))
            body = " ".join(str(part) for part in parts if part and part != status) or body
        reason = self._censored(str(body or error.response.reason_phrase))
        lasting = _LASTING.search(reason) or ("lora" in path and _BAD_ADAPTER.search(reason))
        if (status < 500 and status not in (408, 409, 429)) or lasting:
            return RefusedError(self.url, status, reason)
        return _BusyError(f"{status} {reason}", _seconds(error.response.headers.get("retry-after")))

    def _censored(self, text: str) -> str:
        # A very short key is a placeholder for a server that needs none, and is found everywhere.
        text = text.replace(self._key, "[key]") if len(self._key) > 5 else text
        return clip(" ".join(text.split()), 600).rstrip(".")


def _pause(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    return max(_backoff(state), error.retry_after if isinstance(error, _BusyError) else 0)


def _seconds(retry_after: str | None) -> float:
    """The header is a number of seconds, or a date."""
    try:
        return float(retry_after or 0)
    except ValueError:
        date = parsedate_tz(retry_after)
        return mktime_tz(date) - time.time() if date else 0


def is_overflow(error: RefusedError) -> bool:
    """Whether the request was refused for not fitting the model's context."""
    return error.status == 413 or bool(OVERFLOW.search(error.reason))
