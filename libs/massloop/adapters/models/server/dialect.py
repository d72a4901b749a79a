"""The body of a chat request, and what to change when a server refuses it."""

import json
import re
from collections.abc import Sequence, Set
from dataclasses import replace

from pydantic import JsonValue

from massloop.adapters.models.port import Reply, Request
from massloop.adapters.models.schemas import closed, for_servers, is_strict, portable
from massloop.adapters.models.server.loose import objects
from massloop.adapters.models.structured import UnusableAnswerError, choice, parse_answer, record
from massloop.adapters.models.wire import map_text, message_json, tool_json
from massloop.domain.conversation import Message, Tool, ToolCall
from massloop.domain.documents import JsonObject
from massloop.domain.settings import ModelSettings

CHOICE_FIELD = "structured_outputs"
"""vLLM's. It keeps a choice plain text, as in training. Other servers get it inside an object."""
_LEFT_OPEN: JsonObject = {"add_generation_prompt": False, "continue_final_message": True}
_UNSIGNED: JsonObject = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""What Gemini takes for a call that it did not make, such as an exemplar's."""

# What can be conceded, the least costly first, with the words by which a refusal points at it.
CONCESSIONS = {
    "signatures": "thought.?signature",
    "blank_reasoning": r"reasoning_content.*(passed back|missing|required)|missing.*reasoning_con",
    "no_effort": "reasoning_effort to 'none'",
    "keywords": r"schema|grammar|structural tag|\.parameters|keyword",
    "strict_tools": r"strict|schema for function|\.parameters",
    "strict": "strict|schema",
    "return_token_ids": "return_token_ids",
    CHOICE_FIELD: "structured.outputs",
    "top_k": "top_k",
    "parallel_tool_calls": "parallel_tool",
    "max_tokens": "max_tokens",
    "reasoning": "reasoning(?!_effort)",
    "provider_fields": r"extra_content|provider_specific|reasoning_details|thinking.? block",
    "seed": "seed",
    "logprobs": "logprobs",
    "stop": r"\bstop",
    "top_p": "top_p",
    "temperature": "temperature",
    "system": r"system.{0,20}(not supported|unsupported)|support.{0,10}system|developer instruc",
    "tool_choice": "tool.choice",
    "json_schema": "schema|response_format|output_config.format",
    "response_format": "response_format|json_object",
}
# One schema's fault says nothing of the next schema, nor one history's of the next.
PER_REQUEST = {"stop", "keywords", "strict", "strict_tools", "provider_fields"}
PER_REQUEST |= {"json_schema", "response_format"}
_NEVER_GUESSED = {"signatures", "blank_reasoning", "no_effort"}
SCHEMA_IN_PROMPT, CALL_AS_JSON = "schema_in_prompt", "call_as_json"
"""For a server that takes `response_format` or `tool_choice`, and does not hold a reply to it."""

# The server tokenizes, and would take such text for a token. A zero-width space prevents that.
_SPECIAL_TOKEN = re.compile(r"<(?=[|\uff5c][^\s<>]{1,40}[|\uff5c]>)")


def chat_body(
    request: Request, settings: ModelSettings, name: str, conceded: Set[str]
) -> JsonObject:
    body: JsonObject = {
        "model": name,
        "max_completion_tokens" if "max_tokens" in conceded else "max_tokens": request.max_tokens,
        "temperature": settings.temperature if request.temperature is None else request.temperature,
        "top_p": settings.top_p,
        "seed": request.seed,
        "return_token_ids": True,
    }
    if request.continues:
        body |= _LEFT_OPEN
    if request.stop:
        body["stop"] = list(request.stop)
    if settings.top_k:
        body["top_k"] = settings.top_k
    if request.choices:
        body[CHOICE_FIELD] = {"choice": list(request.choices)}
    if request.top_logprobs and "logprobs" not in conceded:
        body |= {"logprobs": True, "top_logprobs": request.top_logprobs}
    if request.tools:
        body["tools"] = [_tool(tool, conceded) for tool in request.tools]
        as_json = request.must_call and CALL_AS_JSON in conceded
        body["tool_choice"] = "none" if as_json else request.tool_choice
        body |= {} if request.parallel_calls else {"parallel_tool_calls": False}
        body |= {"reasoning_effort": "none"} if "no_effort" in conceded else {}
    messages = list(request.messages)
    if (schema := reply_schema(request, conceded)) is not None:
        body["response_format"] = _response_format(schema, conceded)
        if "json_schema" in conceded or SCHEMA_IN_PROMPT in conceded:
            ask = f"Answer with only JSON that meets this schema: {json.dumps(schema)}"
            messages.append(Message(role="user", content=ask))
            messages[-2:] = _merged(messages[-2:])
    if "system" in conceded:
        messages = _merged([_as_user(message) for message in messages])
    body["messages"] = [_message(message, conceded) for message in messages]
    # A server that has no JSON mode may still have schemas.
    dropped = conceded - (set() if "json_schema" in conceded else {"response_format"})
    return _with_extra({key: body[key] for key in body if key not in dropped}, settings)


def open_body(messages: Sequence[Message], settings: ModelSettings, name: str) -> JsonObject:
    """For the likelihood of the messages, of which the last is not closed."""
    sent: JsonValue = [_message(message, set()) for message in messages]
    body = {"model": name, "messages": sent, "max_tokens": 1, "prompt_logprobs": 0, **_LEFT_OPEN}
    return _with_extra(body, settings)


def reply_schema(request: Request, conceded: Set[str]) -> JsonObject | None:
    if request.must_call:
        calls = (record(name=choice([t.name]), arguments=t.parameters) for t in request.tools)
        return {"anyOf": list(calls)} if CALL_AS_JSON in conceded else None
    if request.choices and CHOICE_FIELD in conceded:
        return record(answer=choice(request.choices))
    return request.schema


def unwrapped(reply: Reply, request: Request, conceded: Set[str]) -> Reply:
    """A choice or a call that was asked for as an object, as if it had been written plainly."""
    as_call = request.must_call and CALL_AS_JSON in conceded
    if not (as_call or (request.choices and CHOICE_FIELD in conceded)):
        return reply
    try:
        written = parse_answer(reply)
    except UnusableAnswerError:
        return reply
    if not isinstance(value := written.get("name" if as_call else "answer"), str):
        return reply
    call = ToolCall(id="", name=value, arguments=json.dumps(written.get("arguments", {})))
    update = {"content": "", "tool_calls": (call,)} if as_call else {"content": value}
    return replace(reply, message=reply.message.model_copy(update=update), token_ids=None)


def next_concession(
    request: Request, settings: ModelSettings, conceded: Set[str], reason: str
) -> tuple[str | None, bool]:
    """What to concede next, and whether the refusal pointed at it or it is a guess."""
    body = chat_body(request, settings, "", conceded)
    left = [c for c in CONCESSIONS if chat_body(request, settings, "", {*conceded, c}) != body]
    named = [c for c in left if re.search(CONCESSIONS[c], reason, re.IGNORECASE)]
    return next(iter(named + [c for c in left if c not in _NEVER_GUESSED]), None), bool(named)


def _with_extra(body: JsonObject, settings: ModelSettings) -> JsonObject:
    return {key: value for key, value in (body | settings.extra_body).items() if value is not None}


def _as_sent(schema: JsonObject, conceded: Set[str]) -> JsonObject:
    return portable(schema) if "keywords" in conceded else for_servers(schema)


def _tool(tool: Tool, conceded: Set[str]) -> JsonObject:
    strict = not conceded & {"strict", "strict_tools"} and is_strict(closed(tool.parameters))
    parameters = _as_sent(closed(tool.parameters) if strict else tool.parameters, conceded)
    sent = tool_json(tool.model_copy(update={"parameters": parameters}))
    objects(sent["function"])[0].update({"strict": True} if strict else {})
    return sent


def _response_format(schema: JsonObject, conceded: Set[str]) -> JsonObject:
    if "json_schema" in conceded:
        return {"type": "json_object"}
    wanted: JsonObject = {"name": "reply", "schema": _as_sent(closed(schema), conceded)}
    wanted |= {"strict": True} if "strict" not in conceded and is_strict(closed(schema)) else {}
    return {"type": "json_schema", "json_schema": wanted}


def _as_user(message: Message) -> Message:
    return message.model_copy(update={"role": "user"}) if message.role == "system" else message


def _merged(messages: Sequence[Message]) -> list[Message]:
    """Some templates refuse two of the user's in a row."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role == "user":
            merged[-1] = Message(role="user", content=f"{merged[-1].content}\n\n{message.content}")
        else:
            merged.append(message)
    return merged


def _message(message: Message, conceded: Set[str]) -> JsonValue:
    if "reasoning" in conceded:
        message = message.model_copy(update={"reasoning": ""})
    plain = message_json(message, parse_arguments=False)
    extras = message.tool_calls or message.reasoning or message.provider_fields
    if not (extras or "blank_reasoning" in conceded or _SPECIAL_TOKEN.search(message.content)):
        return plain  # Most of a long conversation, which is sent again at every call.
    sent = objects(map_text(plain, lambda text: _SPECIAL_TOKEN.sub("<\u200b", text)))[0]
    calls = objects(sent.get("tool_calls"))
    if "provider_fields" not in conceded:
        given = (message.provider_fields, *(call.provider_fields for call in message.tool_calls))
        for part, kept in zip((sent, *calls), given, strict=True):
            part.update(json.loads(kept or "{}"))
    for call in calls if "signatures" in conceded else ():
        call.setdefault("extra_content", _UNSIGNED)
    if "blank_reasoning" in conceded and message.role == "assistant":
        sent.pop("reasoning", None)
        sent["reasoning_content"] = message.reasoning or " "
    return sent
