"""What the services ask of a model."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeVar, runtime_checkable

from massloop.domain.conversation import Message, Tool
from massloop.domain.documents import JsonObject
from massloop.domain.settings import ModelSettings
from massloop.errors import FatalError, MassloopError, OutageError

T = TypeVar("T")


class Counts(Protocol):
    @property
    def input_tokens(self) -> int: ...
    @property
    def output_tokens(self) -> int: ...
    @property
    def cached_tokens(self) -> int: ...
    @property
    def cache_write_tokens(self) -> int: ...


@dataclass
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    """Those of the input that were read from a provider's cache, and those stored in it."""

    def add(self, other: Counts) -> None:
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.cached_tokens += other.cached_tokens
        self.cache_write_tokens += other.cache_write_tokens


class PromptError(MassloopError):
    """This prompt gets no reply, though others do. Sending it again cannot help."""

    def __init__(self, reason: str, usage: Usage | None = None) -> None:
        super().__init__(reason)
        self.usage = usage or Usage()


class ContextOverflowError(PromptError):
    """It does not fit, and a shorter one may."""


class RefusedInputError(PromptError):
    """The server objects to what it says, or to the reply, as a content filter does."""


class BaseNotServedError(OutageError):
    """No replica has the base that an adapter sits on."""


class NoLikelihoodsError(FatalError):
    """The server cannot say how likely a given text is."""


@dataclass(frozen=True)
class Request:
    messages: tuple[Message, ...]
    max_tokens: int
    """Fewer are written if the context has room for no more."""
    seed: int
    tools: tuple[Tool, ...] = ()
    """With tools, the reply is asked to be a call of one of them, unless `tool_choice` differs."""
    schema: JsonObject | None = None
    """A JSON Schema for the reply's content."""
    top_logprobs: int = 0
    """How many alternatives to return for each token, if the server can."""
    temperature: float | None = None
    """In place of the model's own."""
    choices: tuple[str, ...] = ()
    """The reply's content is asked to be one of these. Not every server holds it to that."""
    continuations: tuple[str, ...] = ()
    """With these nothing is written. The last message is left open, and each is scored after it."""
    continues: bool = False
    """Whether the reply goes on with the last message. Only for a server that gives likelihoods."""
    reasoning_tokens: int = 0
    """Added to `max_tokens` for a served model that is seen to reason."""
    tool_choice: Literal["required", "auto", "none"] = "required"
    parallel_calls: bool = False
    """Whether a reply may make several calls."""
    stop: tuple[str, ...] = ()
    """Texts at which the reply may end. It may include one, and not every server stops."""

    @property
    def must_call(self) -> bool:
        return bool(self.tools) and self.tool_choice == "required"


@dataclass(frozen=True)
class Token:
    text: str
    logprob: float
    alternatives: dict[str, float] = field(default_factory=dict)
    """The likeliest tokens at this place, by their text, with their log-probabilities."""


@dataclass(frozen=True)
class Reply:
    message: Message
    finish: Literal["stop", "length"]
    model: str
    """The model that answered."""
    input_tokens: int
    output_tokens: int
    token_ids: tuple[int, ...] | None = None
    tokens: tuple[Token, ...] = ()
    """Empty unless log-probabilities were asked for and given."""
    likelihoods: tuple[float, ...] = ()
    """The log-probability of each continuation. Empty if the server does not give them."""
    waited_seconds: float = 0
    """Time spent waiting out an outage, a rate limit, or loading weights."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    aside: Usage = field(default_factory=Usage)
    """What it took to learn something of the server on the way."""
    reasoned: bool = False
    """Whether a served model reasoned first, in sight or not."""
    problem: str = ""
    """Why the message is empty, if the server could not parse what the model wrote."""
    ask_again: bool = False
    """The server ignored part of the request, which would now be put in another way."""


async def ask_all(ask: Callable[[T], Awaitable[Reply]], requests: Iterable[T]) -> list[Reply]:
    """Side by side. Every call ends before an error is raised, so that none goes uncounted."""
    ended = await asyncio.gather(*map(ask, requests), return_exceptions=True)
    if error := next((each for each in ended if isinstance(each, BaseException)), None):
        raise error
    return [each for each in ended if isinstance(each, Reply)]


class Model(Protocol):
    """One set of weights."""

    async def chat(self, request: Request) -> Reply:
        """Raises PromptError, OutageError after some back-off, or FatalError."""

    async def context_tokens(self) -> int: ...


@runtime_checkable
class ServedModel(Model, Protocol):
    def reasons(self) -> bool:
        """Whether it is asked to, or any reply to this process has had reasoning."""


class Models(Protocol):
    """Opens models, and shares them among everything in the process."""

    def open(self, settings: ModelSettings, adapter: str = "") -> Model:
        """The base model, or the base with the adapter whose tree has that digest.

        Nothing is loaded before the first call. All calls go to one replica, while that lives.
        """

    async def everywhere(self, settings: ModelSettings, adapter: str) -> list[tuple[Model, Model]]:
        """For each replica that has its base: the adapter there, and that base without it.

        Raises BaseNotServedError if there is none.
        """

    async def unload(self, settings: ModelSettings, adapter: str) -> None:
        """Take an adapter off every replica, until it is used again."""

    async def make_room(self) -> None:
        """Take the large models that are idle out of this process, until they are used again."""
