"""A chat completion, read leniently: servers add fields, leave out others and vary the rest."""

import json
import re

from pydantic import JsonValue

from massloop.adapters.models.port import RefusedInputError, Reply, Token, Usage
from massloop.adapters.models.server.loose import count, fields, number, objects, string
from massloop.adapters.models.server.reasoning import split_reasoning
from massloop.domain.conversation import Message, ToolCall
from massloop.domain.documents import JsonObject, clip
from massloop.errors import OutageError

# Endings, which all come with a 200.
_SERVER_FAULT = re.compile("abort|error|insufficient_system_resource|network_error", re.IGNORECASE)
_CUT_OFF = re.compile("(model_)?length|max_(output_)?tokens|.*context_window.*", re.IGNORECASE)
_BROKEN_CALL = re.compile("malformed|unexpected_tool_call", re.IGNORECASE)
_FILTERED = re.compile(
    "content.filter|refusal|safety|recitation|prohibited|blocklist|spii|sensitive|guardrail",
    re.IGNORECASE,
)
_STRUCTURED = {"response_format", "structured_outputs", "tools"}
_SENT_BACK = (
    *("extra_content", "provider_specific_fields", "reasoning_details", "reasoning_items"),
    *("thinking_blocks", "reasoning_opaque", "encrypted_content", "thought_signature"),
)
"""Signed or encrypted reasoning, on a message or a call. Its server refuses a history without."""


class NoCompletionError(ValueError):
    pass


def read_reply(answer: JsonValue, sent: JsonObject, waited_seconds: float) -> Reply:
    """Raises NoCompletionError, RefusedInputError or OutageError."""
    choices = objects(fields(answer).get("choices"))
    # One gateway gives the text and the calls of one reply as two choices.
    choice = next((one for one in choices if fields(one.get("message")).get("tool_calls")), None)
    choice = choice or next(iter(choices), {})
    ending = string(choice.get("finish_reason"))
    if not (ending or isinstance(choice.get("message"), dict)):
        raise NoCompletionError
    said = fields(choice.get("message") or choice.get("delta"))
    message = _message(said, sent)
    counts = fields(fields(answer).get("usage"))
    usage = _usage(counts, sent, message)
    broken = _BROKEN_CALL.search(f"{ending} {choice.get('native_finish_reason')}")
    if not broken and _SERVER_FAULT.fullmatch(ending):
        raise OutageError(f"the model server broke off a reply ({ending}). Check its own log.")
    if (refusal := _refusal(said)) or (not broken and _FILTERED.search(ending)):
        raise RefusedInputError(clip(refusal or f"the reply ended with {ending}", 300), usage)
    ids = choice.get("token_ids")
    details = fields(counts.get("completion_tokens_details"))
    cut_off = bool(_CUT_OFF.fullmatch(ending))
    # A hosted API may keep its reasoning to itself, and then nothing at all arrives.
    told = message.content.strip() or message.tool_calls or ids or "reasoning_tokens" in details
    unseen = cut_off and not told
    hidden = usage.output_tokens > count(counts.get("completion_tokens")) > 0
    return Reply(
        message=message,
        finish="length" if cut_off else "stop",
        model=string(fields(answer).get("model")),
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        token_ids=tuple(map(count, ids)) if isinstance(ids, list) else None,
        tokens=_tokens(fields(choice.get("logprobs")).get("content")),
        waited_seconds=waited_seconds,
        reasoned=bool(message.reasoning or details.get("reasoning_tokens") or unseen or hidden),
        problem=f"the server could not read it ({clip(ending, 100)})" if broken else "",
    )


def estimated_tokens(sent: JsonValue) -> int:
    """Where a server does not count, this keeps the budgets working."""
    return len(json.dumps(sent)) // 4


def _message(said: JsonObject, sent: JsonObject) -> Message:
    content = said.get("content")
    parts = content if isinstance(content, list) else [content]
    thoughts = [part for part in parts if _is_thought(part)]
    text = "".join(_text(part) for part in parts if not _is_thought(part))
    named = (said.get(name) for name in ("reasoning", "reasoning_content", "reasoning_details"))
    reasoning = next(filter(None, map(_text, named)), "") or _text(thoughts)
    structured, as_object = bool(sent.keys() & _STRUCTURED), "response_format" in sent
    inline, answer = split_reasoning(text, structured=structured, as_object=as_object)
    calls = objects(said.get("tool_calls")) or objects(said.get("function_call"))
    return Message(
        role="assistant",
        content=answer,
        reasoning="\n".join(filter(None, dict.fromkeys((reasoning, inline)))),
        tool_calls=tuple(map(_call, calls)),
        provider_fields=_sent_back(said),
    )


def _is_thought(part: JsonValue) -> bool:
    kind = string(fields(part).get("type"))
    return "think" in kind or "reasoning" in kind or fields(part).get("thought") is True


def _text(value: JsonValue) -> str:
    """Of a string, a part, or parts within parts."""
    if isinstance(value, list):
        return "".join(map(_text, value))
    if isinstance(value, dict):
        names = ("text", "thinking", "summary", "content", "value")
        return next(filter(None, (_text(value.get(name)) for name in names)), "")
    return string(value)


def _refusal(said: JsonObject) -> str:
    return "".join(string(part.get("refusal")) for part in (said, *objects(said.get("content"))))


def _call(call: JsonObject) -> ToolCall:
    function = fields(call.get("function")) or call
    arguments = function.get("arguments") or {}
    return ToolCall(
        id=str(call.get("id") or ""),
        name=string(function.get("name")),
        arguments=arguments if isinstance(arguments, str) else json.dumps(arguments),
        provider_fields=_sent_back(call),
    )


def _sent_back(given: JsonObject) -> str:
    kept = {name: given[name] for name in _SENT_BACK if given.get(name)}
    return json.dumps(kept) if kept else ""


def _usage(usage: JsonObject, sent: JsonObject, message: Message) -> Usage:
    read = count(usage.get("prompt_tokens") or usage.get("input_tokens"))
    written = count(usage.get("completion_tokens") or usage.get("output_tokens"))
    # Gemini bills reasoning, and has it only in the total.
    written = max(written, count(usage.get("total_tokens")) - read if read else 0)
    details = fields(usage.get("prompt_tokens_details"))
    cached = min(count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")), read)
    stored = count(details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens"))
    return Usage(
        input_tokens=read or estimated_tokens(sent),
        output_tokens=written or len(message.to_json()) // 4,
        cached_tokens=cached,
        cache_write_tokens=min(stored, read - cached),
    )


def _tokens(entries: JsonValue) -> tuple[Token, ...]:
    """None unless all can be read, since a gap would shift the rest."""
    tokens = []
    for entry in objects(entries):
        if (logprob := number(entry.get("logprob"))) is None:
            return ()
        alternatives: dict[str, float] = {}
        for other in objects(entry.get("top_logprobs")):
            if (value := number(other.get("logprob"))) is not None:
                text = string(other.get("token"))
                alternatives[text] = max(value, alternatives.get(text, value))
        tokens.append(Token(string(entry.get("token")), logprob, alternatives))
    return tuple(tokens)
