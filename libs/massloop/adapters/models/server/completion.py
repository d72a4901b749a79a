"""A server's answer, read leniently: servers add fields, and leave out others."""

import json

from pydantic import BaseModel, JsonValue

from massloop.adapters.models.port import Reply, Token
from massloop.domain.conversation import Message, ToolCall
from massloop.errors import OutageError

_SERVER_FAULTS = ("abort", "error", "insufficient_system_resource")
"""Endings that come with a 200 and half a reply, which is no fault of the model's."""


class _Function(BaseModel):
    name: str | None = None
    arguments: JsonValue = None


class _Call(BaseModel):
    id: str | None = None
    function: _Function


class _Message(BaseModel):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None


class _Token(BaseModel):
    token: str
    logprob: float
    top_logprobs: list["_Token"] | None = None


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    token_ids: tuple[int, ...] | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(BaseModel):
    model: str | None = None
    choices: list[_Choice]
    usage: _Usage | None = None


def read_reply(answer: JsonValue, sent: JsonValue, waited_seconds: float) -> Reply:
    """Raises ValueError or IndexError if it is no chat completion, or OutageError."""
    completion = _Completion.model_validate(answer)
    choice = completion.choices[0]
    if choice.finish_reason in _SERVER_FAULTS:
        raise OutageError(
            f"the model server broke off a reply ({choice.finish_reason}). Check its own log."
        )
    message = Message(
        role="assistant",
        content=choice.message.content or "",
        reasoning=choice.message.reasoning or choice.message.reasoning_content or "",
        tool_calls=tuple(map(_call, choice.message.tool_calls or ())),
    )
    usage = completion.usage or _Usage()
    scored = (choice.logprobs and choice.logprobs.content) or []
    return Reply(
        message=message,
        finish="length" if choice.finish_reason == "length" else "stop",
        model=completion.model or "",
        # Where a server does not count, an estimate keeps the budgets working.
        input_tokens=usage.prompt_tokens or len(json.dumps(sent)) // 4,
        output_tokens=usage.completion_tokens or len(message.to_json()) // 4,
        token_ids=choice.token_ids,
        tokens=tuple(map(_token, scored)),
        waited_seconds=waited_seconds,
    )


def _call(call: _Call) -> ToolCall:
    arguments = call.function.arguments
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(id=call.id or "", name=call.function.name or "", arguments=text)


def _token(token: _Token) -> Token:
    alternatives: dict[str, float] = {}
    for other in sorted(token.top_logprobs or (), key=lambda other: -other.logprob):
        alternatives.setdefault(other.token, other.logprob)
    return Token(token.token, token.logprob, alternatives)
