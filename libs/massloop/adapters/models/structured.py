"""Asking a model for one JSON object under a schema, with a prompt cut to fit its context.

The schemas built here suit strict hosted APIs: every property is required and none can be added.
"""

import asyncio
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pydantic import JsonValue
from pydantic_core import from_json

from massloop.adapters.models.port import (
    ContextOverflowError,
    Model,
    RefusedInputError,
    Reply,
    Request,
)
from massloop.domain.conversation import Message
from massloop.domain.documents import JsonObject, clip
from massloop.errors import MassloopError

# The port has no tokenizer. Prose takes about 4 characters a token, code and JSON about 3. A prompt
# that is denser is shrunk and sent again; an answer has no second chance, so it gets more slack.
PROMPT_CHARS_PER_TOKEN = 3
ANSWER_CHARS_PER_TOKEN = 2.5
MIN_CHARS = 8
SHRINK = 0.7
MAX_SHRINKS = 7

REASONING_TOKENS = 16_384
"""For a served model that reasons, beyond the tokens of its answer."""

_OBJECT = re.compile(r'\{\s*["}]')
# A tokenizer reads these as a chat template's own markers wherever they stand.
_MARKER = re.compile(
    r"<(?=[|\uff5c]|/?(?:s|bos|eos|think|tool_call|tool_response|(?:start|end)_of_turn)>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT)\])"
)

Prompt = Callable[[int], tuple[str, str]]
"""Gives the system and the user message, in about that many characters."""


class UnusableAnswerError(MassloopError):
    """The model gave nothing that can be used. The message is one short sentence."""


class UnaskableError(UnusableAnswerError):
    """The server takes no prompt about this task, which says nothing of the model."""


@dataclass
class Asker:
    model: Model
    max_tokens: int
    room: int
    """Characters for a prompt. It falls whenever one turns out not to fit."""

    @classmethod
    async def of(cls, model: Model, max_tokens: int) -> "Asker":
        context = await model.context_tokens()
        max_tokens = min(max_tokens, context // 2)
        return cls(model, max_tokens, (context - max_tokens) * PROMPT_CHARS_PER_TOKEN)

    async def ask(
        self, prompt: Prompt, schema: Callable[[], JsonObject], seed: int, top_logprobs: int = 0
    ) -> Reply:
        """One reply. `schema` is called after `prompt`, since it may depend on what was shown."""
        for _ in range(MAX_SHRINKS + 1):
            system, user = await asyncio.to_thread(prompt, self.room)
            messages = (
                Message(role="system", content=_MARKER.sub(r"\g<0> ", system)),
                Message(role="user", content=_MARKER.sub(r"\g<0> ", user)),
            )
            request = Request(
                messages,
                self.max_tokens,
                seed,
                schema=schema(),
                top_logprobs=top_logprobs,
                reasoning_tokens=REASONING_TOKENS,
            )
            smaller = int(min(self.room, len(system) + len(user)) * SHRINK)
            try:
                reply = await self.model.chat(request)
            except ContextOverflowError:
                self.room = smaller
                continue
            except RefusedInputError as error:
                raise UnaskableError(f"the model server refused it: {error}") from None
            allowed = self.max_tokens + REASONING_TOKENS * reply.reasoned
            if reply.finish == "length" and reply.output_tokens < allowed:
                self.room = smaller  # The prompt fitted, but crowded out the answer.
            return reply
        raise UnaskableError("the task does not fit the model's context; use a longer context")


def parse_answer(reply: Reply) -> JsonObject:
    """The reply's object, bare, fenced or among words. Raises UnusableAnswerError.

    Of two that differ, one is a draft or an example, and nothing tells which.
    """
    if reply.problem:
        raise UnusableAnswerError(reply.problem)
    content = reply.message.content.strip()
    if reply.finish == "length":
        # A hosted API may keep its reasoning to itself, and then nothing at all arrives.
        if not content or len(reply.message.reasoning) > len(content):
            raise UnusableAnswerError(
                "the answer was cut off, as reasoning used up its tokens; think less, "
                "or raise judge.max_tokens for verdicts and search.max_tokens for proposals"
            )
        raise UnusableAnswerError("the answer was cut off at the token limit; write less")
    if not content:
        raise UnusableAnswerError("the answer was empty; write one JSON object")
    found, end = [], 0
    try:
        while opening := _OBJECT.search(content, end):
            end = json.JSONDecoder().raw_decode(content, opening.start())[1]
            found.append(content[opening.start() : end])
        listed = content.startswith("[") and content.endswith("]")
        texts = [content] if listed or not found else found
        values = [from_json(one.encode(errors="replace"), allow_inf_nan=False) for one in texts]
    except (ValueError, RecursionError) as error:
        raise UnusableAnswerError(f"the answer is not JSON ({error}); write one object") from None
    if any(value != values[0] for value in values):
        raise UnusableAnswerError("the answer has several JSON objects; write one")
    if not isinstance(value := values[0], dict):
        raise UnusableAnswerError("the answer is not a JSON object; write one")
    return value


def quote(value: JsonValue, limit: int) -> str:
    """`value` as JSON on one line of about `limit` characters, so that it stays data."""
    while True:
        dumped = json.dumps(value, ensure_ascii=False)
        line = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in dumped)
        if len(line) <= max(limit, 2 * MIN_CHARS):
            return line
        source = value if isinstance(value, str) else dumped
        value = clip(source, max(limit - 2, 0) * len(source) // len(line))


def chars_in(tokens: float) -> int:
    """The longest string that can be expected to take no more than `tokens`."""
    return max(int(tokens * ANSWER_CHARS_PER_TOKEN), MIN_CHARS)


def record(**properties: JsonObject) -> JsonObject:
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(properties),
        "additionalProperties": False,
    }


def text(max_chars: int, min_chars: int = 0) -> JsonObject:
    shortest: JsonObject = {"minLength": min_chars} if min_chars else {}
    return {"type": "string", **shortest, "maxLength": max_chars}


def choice(values: Iterable[str]) -> JsonObject:
    return {"type": "string", "enum": list(values)}


def integer(minimum: int, maximum: int) -> JsonObject:
    return {"type": "integer", "minimum": minimum, "maximum": maximum}


def array(items: JsonObject, max_items: int, min_items: int = 0) -> JsonObject:
    return {"type": "array", "items": items, "minItems": min_items, "maxItems": max_items}


def nullable(schema: JsonObject) -> JsonObject:
    return {"anyOf": [schema, {"type": "null"}]}
