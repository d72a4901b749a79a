"""The body of a chat request, and what to give up when a server refuses it."""

import json
import re
from collections.abc import Sequence, Set
from dataclasses import replace

from pydantic import JsonValue

from massloop.adapters.models.port import Reply, Request
from massloop.adapters.models.schemas import closed, for_servers, portable
from massloop.adapters.models.structured import UnusableAnswerError, choice, parse_answer, record
from massloop.adapters.models.wire import map_text, message_json, tool_json
from massloop.domain.conversation import Message
from massloop.domain.documents import JsonObject
from massloop.domain.settings import ModelSettings

CHOICE_FIELD = "structured_outputs"
"""vLLM's. It keeps a choice plain text, as in training. Other servers get it inside an object."""
_LEFT_OPEN: JsonObject = {"add_generation_prompt": False, "continue_final_message": True}

# What can be given up, the least costly first, with the words by which a refusal points at it.
CONCESSIONS = {
    "keywords": r"schema|grammar|structural tag|\.parameters|keyword",
    "return_token_ids": "return_token_ids",
    CHOICE_FIELD: "structured.outputs",
    "top_k": "top_k",
    "parallel_tool_calls": "parallel_tool_calls",
    "max_tokens": "max_tokens",
    "reasoning": "reasoning",
    "seed": "seed",
    "logprobs": "logprobs",
    "top_p": "top_p",
    "temperature": "temperature",
    "tool_choice": "tool.choice",
    "json_schema": "schema|response_format",
    "response_format": "response_format|json_object",
}
# One schema's fault says nothing of the next schema.
PER_REQUEST = {"keywords", "json_schema", "response_format"}

# The server tokenizes, and would take such text for a token. A zero-width space prevents that.
_SPECIAL_TOKEN = re.compile(r"<(?=[|\uff5c][^\s<>]{1,40}[|\uff5c]>)")


def chat_body(
    request: Request, settings: ModelSettings, name: str, without: Set[str]
) -> JsonObject:
    schema = portable if "keywords" in without else for_servers
    messages = list(request.messages)
    if request.choices and CHOICE_FIELD in without:
        request = replace(request, schema=record(answer=choice(request.choices)))
    body: JsonObject = {
        "model": name,
        "max_completion_tokens" if "max_tokens" in without else "max_tokens": request.max_tokens,
        "temperature": settings.temperature if request.temperature is None else request.temperature,
        "top_p": settings.top_p,
        "seed": request.seed,
        "return_token_ids": True,
    }
    if request.continues:
        body |= _LEFT_OPEN
    if settings.top_k:
        body["top_k"] = settings.top_k
    if request.choices:
        body[CHOICE_FIELD] = {"choice": list(request.choices)}
    if request.top_logprobs and "logprobs" not in without:
        body |= {"logprobs": True, "top_logprobs": request.top_logprobs}
    if request.tools:
        body["tools"] = [
            tool_json(tool.model_copy(update={"parameters": schema(tool.parameters)}))
            for tool in request.tools
        ]
        body |= {"tool_choice": "required", "parallel_tool_calls": False}
    elif request.schema is not None and "json_schema" not in without:
        wanted: JsonObject = {"name": "reply", "schema": schema(closed(request.schema))}
        wanted |= {"strict": True} if request.choices else {}
        body["response_format"] = {"type": "json_schema", "json_schema": wanted}
    elif request.schema is not None:
        body["response_format"] = {"type": "json_object"}
        ask = f"Answer with only JSON that meets this schema: {json.dumps(request.schema)}"
        messages.append(Message(role="user", content=ask))
    body["messages"] = [_message(message, "reasoning" in without) for message in messages]
    return {field: value for field, value in body.items() if field not in without}


def open_body(messages: Sequence[Message], name: str) -> JsonObject:
    """For the likelihood of the messages, of which the last is not closed."""
    return {
        "model": name,
        "messages": [_message(message, drop_reasoning=False) for message in messages],
        "max_tokens": 1,
        "prompt_logprobs": 0,
        **_LEFT_OPEN,
    }


def unwrapped(reply: Reply) -> Reply:
    """A choice that was asked for inside an object, as if it had been written alone."""
    try:
        answer = parse_answer(reply).get("answer")
    except UnusableAnswerError:
        return reply
    if not isinstance(answer, str):
        return reply
    message = reply.message.model_copy(update={"content": answer})
    return replace(reply, message=message, token_ids=None, tokens=())


def _message(message: Message, drop_reasoning: bool) -> JsonValue:
    if drop_reasoning:
        message = message.model_copy(update={"reasoning": ""})
    fields = message_json(message, parse_arguments=False)
    return map_text(fields, lambda text: _SPECIAL_TOKEN.sub("<\u200b", text))


def next_concession(
    request: Request, settings: ModelSettings, without: Set[str], reason: str
) -> tuple[str | None, bool]:
    """What to give up next, and whether the refusal pointed at it or it is a guess."""
    body = chat_body(request, settings, "", without)
    left = [c for c in CONCESSIONS if chat_body(request, settings, "", {*without, c}) != body]
    if "json_schema" in left:
        left.remove("response_format")  # The schema must first move into the prompt.
    named = [c for c in left if re.search(CONCESSIONS[c], reason, re.IGNORECASE)]
    return next(iter(named + left), None), bool(named)
