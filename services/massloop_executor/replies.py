"""Telling a usable reply from one that is not, and keeping the next request valid either way.

None of an unusable reply's calls runs, and the model is told why. Some servers ignore
`tool_choice`, so prose gets one reminder, and prose again is the report if `finish` is on offer.
"""

import json
import re
import time
from collections.abc import Sequence
from itertools import count
from typing import TypeVar

from massloop.adapters.models.port import Reply
from massloop.domain.conversation import Message, Sample, Tool, ToolCall
from massloop.domain.documents import JsonObject, clip, encodable
from massloop.domain.schemas import violation
from massloop.domain.workflow import TOOLS
from massloop_executor.tools.control import DELEGATE, FINISH
from massloop_executor.values import parse

ECHOED_CHARS = 400

Part = TypeVar("Part", Message, ToolCall)

# The marks of the common tool-call formats, and calls written as JSON or as code.
_STRAY_CALL = (
    r"</?(tool_?call|tool_use|function|invoke)|<[|\uff5c](tool|python_tag)|\[TOOL_CALLS\]"
    r"|\bfunctions\.(NAMES)\b|\b(NAMES)[({]|<(NAMES)>"
    r"|\b(name|tool|function|action)[\"']?\s?:\s?[\"'](NAMES)[\"']"
    r"|[\"'](arguments|tool_calls)[\"']\s?:|\{\s*\"(path|command|agent|report)\"\s?:"
)


def cleaned(message: Message) -> Message:
    def clean(part: Part, *names: str) -> Part:
        return part.model_copy(update={name: encodable(getattr(part, name)) for name in names})

    calls = tuple(clean(call, "id", "name", "arguments") for call in message.tool_calls)
    return clean(message, "content", "reasoning").model_copy(update={"tool_calls": calls})


def sample_of(reply: Reply) -> Sample:
    return Sample(
        model=encodable(reply.model),
        input_tokens=reply.input_tokens,
        output_tokens=reply.output_tokens,
        token_ids=reply.token_ids,
        time_ms=time.time_ns() // 1_000_000,
    )


def with_ids(message: Message, taken: Sequence[str], prefix: str) -> Message:
    """`message` with an id for each call that has none, or one that is taken."""
    used = set(taken)
    # Nine letters and digits, which is all that the strictest chat templates take.
    fresh = (name for number in count(1) if (name := f"{prefix}{number:05}") not in used)
    calls = []
    for call in message.tool_calls:
        name = call.id if call.id and call.id not in used else next(fresh)
        used.add(name)
        calls.append(call.model_copy(update={"id": name}))
    return message.model_copy(update={"tool_calls": tuple(calls)})


def arguments_of(call: ToolCall) -> JsonObject:
    """Raises ValueError."""
    arguments = parse(call.arguments)
    if not isinstance(arguments, dict):
        raise ValueError("it is not an object")
    return arguments


def is_prose(message: Message, tools: Sequence[Tool] = ()) -> bool:
    """Whether it is ordinary text, with no trace of a tool call."""
    said = bool(message.content.strip()) and not message.tool_calls
    return said and not _has_stray_call(message, tools)


def _has_stray_call(message: Message, tools: Sequence[Tool]) -> bool:
    names = "|".join(sorted({*TOOLS, FINISH, DELEGATE, *(tool.name for tool in tools)}))
    stray = re.compile(_STRAY_CALL.replace("NAMES", names), re.IGNORECASE)
    return bool(stray.search(message.content) or stray.search(message.reasoning))


def problem_with(message: Message, tools: Sequence[Tool]) -> str:
    """What to tell the model about a reply that cannot be acted on, or an empty string."""
    offered = {tool.name: tool for tool in tools}
    names = ", ".join(offered)
    if not message.tool_calls:
        if _has_stray_call(message, tools):
            return f"A call in your text or reasoning is not run. Make a real tool call: {names}."
        return f"Reply with a tool call: {names}."
    for call in message.tool_calls:
        if call.name not in offered:
            return f"There is no tool {clip(call.name, 64)!r} now. Call one of: {names}."
        try:
            arguments = arguments_of(call)
        except ValueError as error:
            return f"The arguments of {call.name} are not valid JSON: {error}."
        if call.name == FINISH:
            # What is in the report is for the gate to judge.
            wrong = "" if set(arguments) == {"report"} else "it takes one argument, report"
        else:
            try:
                wrong = violation(offered[call.name].parameters, arguments)
            except TimeoutError:
                wrong = "one of them took too long to match its pattern"
        if wrong:
            return f"Wrong arguments for {call.name}: {clip(wrong, ECHOED_CHARS)}."
    return ""


def sendable(message: Message) -> Message:
    """An unusable reply in a short form that a strict server accepts as history."""
    calls = tuple(
        ToolCall(
            id=call.id,
            name=re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed",
            arguments=_strict_arguments(call),
            provider_fields=call.provider_fields,
        )
        for call in message.tool_calls
    )
    content = clip(message.content.strip(), ECHOED_CHARS) or ("" if calls else "(no reply)")
    # A server may need its reasoning back. Reasoning that led to nothing is only long.
    kept = message if calls or message.content.strip() else Message(role="assistant")
    return kept.model_copy(update={"content": content, "tool_calls": calls})


def _strict_arguments(call: ToolCall) -> str:
    try:
        return json.dumps(arguments_of(call), ensure_ascii=False, allow_nan=False)
    except ValueError:
        return "{}"
