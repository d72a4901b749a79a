"""OpenAI and Azure OpenAI. Their later models reason beside tools only in the Responses API."""

import hashlib
import json

from pydantic import JsonValue

from massloop.adapters.models.server.loose import fields, objects
from massloop.adapters.models.server.providers.provider import CHAT, VLLM_ONLY, Provider
from massloop.domain.documents import JsonObject

_RESPONSES = "/responses"


class OpenAI(Provider):
    concessions = VLLM_ONLY | {"top_k", "max_tokens", "reasoning"}
    _tools_need_responses = _all_need_responses = False

    def encode(self, body: JsonObject) -> tuple[str, JsonObject]:
        if self._all_need_responses or (self._tools_need_responses and "tools" in body):
            return _RESPONSES, self._with_cache_key(body, _as_response(body))
        return CHAT, self._with_cache_key(body, body)

    def decode(self, path: str, answer: JsonValue) -> JsonValue:
        return _as_completion(fields(answer)) if path == _RESPONSES else answer

    def reroute(self, body: JsonObject, reason: str) -> bool:
        if "v1/responses" not in reason:
            return False
        self._tools_need_responses = True
        self._all_need_responses |= "tools" not in body
        return True

    def _with_cache_key(self, body: JsonObject, sent: JsonObject) -> JsonObject:
        """Requests with one key go to the machine that has their prefix."""
        opening = json.dumps([body.get("tools"), objects(body["messages"])[:1]]).encode()
        kept = {"prompt_cache_key": hashlib.sha256(opening).hexdigest()[:32], **sent}
        return {name: value for name, value in kept.items() if value is not None}


class Azure(OpenAI):
    def _with_cache_key(self, body: JsonObject, sent: JsonObject) -> JsonObject:
        """Some of its deployments refuse the field, and all cache without it."""
        return sent


def _as_response(body: JsonObject) -> JsonObject:
    sent = {key: body[key] for key in body if key not in ("seed", "logprobs", "top_logprobs")}
    limits = [sent.pop(name) for name in ("max_tokens", "max_completion_tokens") if name in sent]
    if limits and isinstance(limits[0], int):
        sent["max_output_tokens"] = max(limits[0], 16)  # It takes no less.
    if effort := sent.pop("reasoning_effort", None):
        sent["reasoning"] = {"effort": effort, **fields(sent.get("reasoning"))}
    text = {"verbosity": sent.pop("verbosity")} if "verbosity" in sent else {}
    if form := fields(sent.pop("response_format", None)):
        text["format"] = {"type": form["type"], **fields(form.get("json_schema"))}
    if tools := objects(sent.get("tools")):
        sent["tools"] = [
            {"type": "function", "strict": False, **fields(tool["function"])} for tool in tools
        ]
    sent["input"] = [item for message in objects(sent.pop("messages")) for item in _items(message)]
    # Nothing is kept there, so reasoning comes back encrypted, to be sent with the next turn.
    stateless: JsonObject = {"store": False, "include": ["reasoning.encrypted_content"]}
    return stateless | sent | ({"text": text} if text else {})


def _items(message: JsonObject) -> list[JsonObject]:
    text = message.get("content")
    if message["role"] == "tool":
        result: JsonObject = {"call_id": message["tool_call_id"], "output": text}
        return [{"type": "function_call_output", **result}]
    items = objects(message.get("reasoning_items"))
    if text or not message.get("tool_calls"):
        items.append({"type": "message", "role": message["role"], "content": text})
    for call in objects(message.get("tool_calls")):
        items.append({"type": "function_call", "call_id": call["id"], **fields(call["function"])})
    return items


def _as_completion(response: JsonObject) -> JsonObject:
    if "output" not in response:
        return response

    def of_type(kind: str) -> list[JsonObject]:
        return [item for item in objects(response["output"]) if item.get("type") == kind]

    message: JsonObject = {
        "content": [part for item in of_type("message") for part in objects(item.get("content"))],
        "reasoning": list(of_type("reasoning")),
        "reasoning_items": [one for one in of_type("reasoning") if one.get("encrypted_content")],
        "tool_calls": [{**one, "id": one.get("call_id")} for one in of_type("function_call")],
    }
    usage, ending = fields(response.get("usage")), fields(response.get("incomplete_details"))
    return {
        "model": response.get("model"),
        "choices": [{"message": message, "finish_reason": ending.get("reason") or "stop"}],
        "usage": {
            **usage,
            "prompt_tokens_details": usage.get("input_tokens_details"),
            "completion_tokens_details": usage.get("output_tokens_details"),
        },
    }
