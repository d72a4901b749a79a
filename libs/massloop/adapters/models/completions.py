"""The server's side of OpenAI's chat completions API: its replies and its errors."""

import json
import time
import uuid
from typing import TypeVar

from pydantic import BaseModel, Field, ValidationError

from massloop.domain.documents import JsonObject

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    def body(self) -> JsonObject:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        fields: JsonObject = {"message": str(self), "param": self.param, "code": self.code}
        return {"error": {**fields, "type": _ERROR_TYPES.get(self.status, kind)}}


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class Asked(BaseModel):
    """The fields of a request that say how its reply is sent. Unknown ones are passed over."""

    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: int | None = Field(None, ge=1)


A = TypeVar("A", bound=Asked)


def parsed(body: bytes, kind: type[A]) -> A:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        param = ".".join(map(str, first["loc"])) or None
        raise ApiError(400, "invalid_value", f"{param or 'body'}: {first['msg']}", param) from None


def model_list(name: str, created: int) -> JsonObject:
    model: JsonObject = {"id": name, "object": "model", "created": created, "owned_by": "massloop"}
    return {"object": "list", "data": [model]}


def completion(
    asked: Asked, head: JsonObject, message: JsonObject, finish: str, tokens: tuple[int, int]
) -> tuple[str, str]:
    """The body and its media type. A stream has the whole message in its first chunk."""
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), **head}
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    usage["total_tokens"] = sum(tokens)
    if not asked.stream:
        choice = {"index": 0, "message": message, "finish_reason": finish}
        whole = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
        return json.dumps(whole), "application/json"
    delta: dict[str, object] = dict(message)
    if isinstance(calls := message.get("tool_calls"), list):
        delta["tool_calls"] = [
            {"index": n, **call} for n, call in enumerate(calls) if isinstance(call, dict)
        ]
    chunks: list[dict[str, object]] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
    ]
    if asked.stream_options and asked.stream_options.include_usage:
        chunks.append({"choices": [], "usage": usage})
    events = [json.dumps({**head, "object": "chat.completion.chunk", **one}) for one in chunks]
    return "".join(f"data: {one}\n\n" for one in (*events, "[DONE]")), "text/event-stream"
