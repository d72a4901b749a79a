"""Messages and tools in the OpenAI shape, which servers and chat templates both take."""

import json
from collections.abc import Callable

from pydantic import JsonValue

from massloop.domain.conversation import Message, Tool, ToolCall
from massloop.domain.documents import JsonObject


def tool_json(tool: Tool) -> JsonObject:
    return {"type": "function", "function": tool.model_dump()}


def message_json(message: Message, *, parse_arguments: bool) -> JsonObject:
    """Templates take a call's arguments as an object, and servers as text."""
    fields: JsonObject = {"role": message.role, "content": message.content}
    if message.reasoning:
        # Servers and templates are split between the two names.
        fields["reasoning"] = fields["reasoning_content"] = message.reasoning
    if message.tool_calls:
        fields["tool_calls"] = [_call_json(call, parse_arguments) for call in message.tool_calls]
    if message.role == "tool":
        fields["tool_call_id"] = message.tool_call_id
    return fields


def _call_json(call: ToolCall, parse_arguments: bool) -> JsonObject:
    arguments = _as_object(call.arguments)
    written = arguments if parse_arguments else json.dumps(arguments, ensure_ascii=False)
    function: JsonObject = {"name": call.name, "arguments": written}
    return {"id": call.id, "type": "function", "function": function}


def _as_object(arguments: str) -> JsonObject:
    """Broken arguments are wrapped, since a server refuses a history that holds any."""
    try:
        parsed = json.loads(arguments)
        json.dumps(parsed, ensure_ascii=False).encode()  # An escape can be half a character.
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"invalid": arguments}


def map_text(value: JsonValue, change: Callable[[str], str]) -> JsonValue:
    """`value` with every string in it changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): map_text(item, change) for key, item in value.items()}
    return value
