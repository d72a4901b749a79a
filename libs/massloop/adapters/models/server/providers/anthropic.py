"""Claude, through the Messages API.

Anthropic's chat completions ignore `response_format` and `strict`, and have no prompt cache.
"""

import json

from pydantic import JsonValue

from massloop.adapters.models.server.loose import count, fields, objects
from massloop.adapters.models.server.providers.caching import MARK, Breakpoints
from massloop.adapters.models.server.providers.provider import VLLM_ONLY, Provider
from massloop.domain.documents import JsonObject
from massloop.domain.settings import ModelSettings

_LEAST_THINKING = 1_024


class Anthropic(Provider):
    # It takes a temperature or top_p, and not both.
    concessions = VLLM_ONLY | {"keywords", "seed", "logprobs", "top_p", "response_format"}
    needs_limit = True

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self._breakpoints = Breakpoints()

    def headers(self, key: str) -> dict[str, str]:
        return {"x-api-key": key, "anthropic-version": "2023-06-01"}

    def encode(self, body: JsonObject) -> tuple[str, JsonObject]:
        marked, sent = self._breakpoints.of(body), dict(body)
        system: list[JsonValue] = []
        turns: list[tuple[str, list[JsonValue]]] = []
        for place, message in enumerate(objects(body["messages"])):
            blocks = _blocks(message)
            if blocks and place in marked:
                blocks[-1] |= MARK
            role = "assistant" if message["role"] == "assistant" else "user"
            if message["role"] == "system":
                system += blocks
            elif turns and turns[-1][0] == role:
                turns[-1][1].extend(blocks)
            elif blocks:
                turns.append((role, list(blocks)))
        sent["messages"] = [{"role": role, "content": blocks} for role, blocks in turns]
        if "max_completion_tokens" in sent:
            sent["max_tokens"] = sent.pop("max_completion_tokens")
        thinking, limit = fields(sent.get("thinking")), count(sent.get("max_tokens"))
        if count(thinking.get("budget_tokens")) >= limit:  # It refuses that.
            sent["thinking"] = thinking | {"budget_tokens": limit // 2}
            if limit // 2 < _LEAST_THINKING:
                del sent["thinking"]
        output = dict(fields(sent.pop("output_config", None)))
        if effort := sent.pop("reasoning_effort", None):
            output["effort"] = effort
        if wanted := fields(fields(sent.pop("response_format", None)).get("json_schema")):
            output["format"] = {"type": "json_schema", "schema": wanted["schema"]}
        if tools := objects(sent.pop("tools", None)):
            sent["tools"] = [_tool(fields(tool["function"])) for tool in tools]
            kind = {"required": "any", "none": "none"}.get(str(sent.get("tool_choice")), "auto")
            single: JsonObject = {
                "disable_parallel_tool_use": sent.pop("parallel_tool_calls", True) is False
            }
            sent["tool_choice"] = {"type": kind, **(single if kind != "none" else {})}
        if stop := sent.pop("stop", None):
            sent["stop_sequences"] = stop
        sent |= {"system": system} if system else {}
        return "/messages", sent | ({"output_config": output} if output else {})

    def decode(self, path: str, answer: JsonValue) -> JsonValue:
        given = fields(answer)
        if "content" not in given:
            return answer
        blocks, usage = objects(given["content"]), fields(given.get("usage"))
        cached = count(usage.get("cache_read_input_tokens"))
        stored = count(usage.get("cache_creation_input_tokens"))
        message: JsonObject = {
            "content": list(blocks),
            "thinking_blocks": [one for one in blocks if "thinking" in str(one.get("type"))],
            "tool_calls": [
                {"id": one.get("id"), "name": one.get("name"), "arguments": one.get("input")}
                for one in blocks
                if one.get("type") == "tool_use"
            ],
        }
        return {
            "model": given.get("model"),
            "choices": [{"message": message, "finish_reason": given.get("stop_reason")}],
            "usage": {
                "prompt_tokens": count(usage.get("input_tokens")) + cached + stored,
                "completion_tokens": usage.get("output_tokens"),
                "completion_tokens_details": {"reasoning_tokens": bool(message["thinking_blocks"])},
                "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": stored},
            },
        }


def _blocks(message: JsonObject) -> list[JsonObject]:
    text = str(message.get("content") or "")
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}]
    blocks = [dict(block) for block in objects(message.get("thinking_blocks"))]
    if text.strip():
        blocks.append({"type": "text", "text": text})
    for call in objects(message.get("tool_calls")):
        function = fields(call["function"])
        name, arguments = function["name"], json.loads(str(function["arguments"]))
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return blocks


def _tool(function: JsonObject) -> JsonObject:
    return {("input_schema" if key == "parameters" else key): one for key, one in function.items()}
