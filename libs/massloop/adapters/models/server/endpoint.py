"""Chat with one server, whatever dialect it speaks."""

import re
from dataclasses import dataclass, field

from massloop.adapters.models.files import DEFAULT_CONTEXT_TOKENS
from massloop.adapters.models.port import ContextOverflowError, Reply, Request
from massloop.adapters.models.server.completion import read_reply
from massloop.adapters.models.server.connection import (
    CHAT,
    OVERFLOW,
    Connection,
    RefusedError,
    Wait,
    is_overflow,
)
from massloop.adapters.models.server.dialect import (
    CHOICE_FIELD,
    PER_REQUEST,
    chat_body,
    next_concession,
    unwrapped,
)
from massloop.adapters.models.server.likelihoods import likelihoods
from massloop.domain.settings import ModelSettings
from massloop.errors import FatalError, OutageError

_UNKNOWN_MODEL = re.compile(
    r"model_not_found|(unknown|invalid|no such) model|model \S+ (does not exist|(was )?not found)",
    re.IGNORECASE,
)
_OUTPUT_LIMIT = re.compile(r"max_(new_|completion_)?tokens|output tokens|completion", re.IGNORECASE)


class UnknownModelError(FatalError):
    """The server does not have the model that was asked for."""


@dataclass
class Endpoint:
    """One base model on one server, and what has been learnt of it."""

    connection: Connection
    name: str
    refused: set[str] = field(default_factory=set)
    _suspected: set[str] = field(default_factory=set)
    _served: dict[str, int | None] | None = None

    async def served(self) -> dict[str, int | None]:
        """The server's models and their contexts. Empty if it does not list them."""
        if (served := self._served) is None:
            try:
                answer = await self.connection.request("/models", None, Wait())
            except RefusedError:
                answer = None
            entries = answer.get("data") if isinstance(answer, dict) else answer
            self._served = served = {}
            for entry in entries if isinstance(entries, list) else ():
                if isinstance(entry, dict):
                    sizes = map(entry.get, ("max_model_len", "context_length", "context_window"))
                    size = next((size for size in sizes if isinstance(size, int)), None)
                    served[str(entry.get("id"))] = size
        return served

    def forget(self) -> None:
        self._served = None

    async def context_tokens(self, settings: ModelSettings, name: str = "") -> int:
        limits = (settings.context_tokens, (await self.served()).get(name or self.name))
        return min((limit for limit in limits if limit), default=DEFAULT_CONTEXT_TOKENS)

    async def chat(self, request: Request, settings: ModelSettings, name: str, wait: Wait) -> Reply:
        """Asks again for less, for as long as the server refuses and there is less to ask for."""
        if request.continuations:
            return await self._score(request, name, wait)
        without, to_the_end = set(self.refused), False
        named: set[str] = set()
        last = None
        while True:
            body = chat_body(request, settings, name, without)
            if to_the_end:
                body.pop("max_tokens", None)
                body.pop("max_completion_tokens", None)
            try:
                answer = await self.connection.request(CHAT, body, wait)
                break
            except RefusedError as error:
                if not to_the_end and _only_the_output_is_too_long(error.reason):
                    # With no limit the server writes what it has room for, which is less.
                    to_the_end = True
                    continue
                if is_overflow(error):
                    raise ContextOverflowError(error.reason) from None
                if error.status == 404 or _UNKNOWN_MODEL.search(error.reason):
                    raise self._unknown(name, error) from None
                last, is_named = next_concession(request, settings, without, error.reason)
                if error.status not in (400, 422) or last is None:
                    raise
                without.add(last)
                if is_named:
                    named.add(last)
        # Of the guesses only the last was surely needed, and tool_choice perhaps for one schema.
        # Even that one must be needed twice running: some servers refuse a call that they sampled
        # badly, and then any second try succeeds.
        self._suspected -= body.keys()
        if last and last != "tool_choice":
            (named if last in self._suspected else self._suspected).add(last)
        self.refused |= named - PER_REQUEST
        try:
            reply = read_reply(answer, body, wait.seconds)
        except (ValueError, IndexError):
            raise self._no_completion() from None
        if request.choices and CHOICE_FIELD in without:
            return unwrapped(reply)
        if request.choices and reply.message.content.strip() not in request.choices:
            # Some servers ignore a field that they do not know. The next request has a schema.
            self.refused |= {CHOICE_FIELD} if reply.finish == "stop" else set()
        return reply

    async def _score(self, request: Request, name: str, wait: Wait) -> Reply:
        try:
            return await likelihoods(self.connection, request, name, wait)
        except RefusedError as error:
            raise self._unknown(name, error) if error.status == 404 else error from None
        except (ValueError, IndexError):
            raise self._no_completion() from None

    def _unknown(self, name: str, error: RefusedError) -> UnknownModelError:
        return UnknownModelError(
            f"the model server {self.connection.url} does not serve {name}: {error.reason}. "
            "Check model.name, and that model.url ends as in /v1."
        )

    def _no_completion(self) -> OutageError:
        return OutageError(
            f"the answer of {self.connection.url} is not a chat completion. "
            "Check that model.url is its API."
        )


def _only_the_output_is_too_long(reason: str) -> bool:
    if not _OUTPUT_LIMIT.search(reason) or re.search("without any output|at least 1, got", reason):
        return False
    context = re.search(r"context (?:length|limit)\D{0,8}(\d+)", reason)
    prompt = re.search(r"(\d+) (?:input tokens|in the messages)", reason)
    if context and prompt:
        return int(prompt[1]) < int(context[1])
    return bool(OVERFLOW.search(reason) or "too large" in reason)
