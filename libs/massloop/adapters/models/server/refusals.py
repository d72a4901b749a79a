"""A server's error, classed by what it says. One status has many causes, and one cause many."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Literal

from pydantic import JsonValue

from massloop.adapters.models.server.loose import count, fields, objects

Cause = Literal[
    "filter",  # A content filter objects to this prompt, or to its reply.
    "broken_reply",  # The server cannot parse what its own model wrote.
    "cut_off",  # The reply met its limit before it began.
    "account",  # No credit, or no quota left for the day.
    "output_limit",  # The prompt fits, and `max_tokens` does not.
    "overflow",
    "key",
    "model",
    "rate",
    "busy",
    "request",  # Anything else that waiting cannot mend.
]


def _words(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_FILTER_CODE = _words(
    r"content_filter\b|content_policy_violation|ResponsibleAIPolicy|PROHIBITED_CONTENT",
    r"data_?inspection_?failed|invalid_prompt|Content Exists Risk",
)
_FILTER = _words(
    r"content (management |filtering )?polic|content filter|usage polic|moderation|flagged",
    r"safety (system|filter|setting)|guardrail|(inappropriate|sensitive|unsafe) content",
)
_BROKEN_REPLY = _words(
    r"(failed to|could not|error|unable to) pars\w+ (\w+ )?(tool.call|function.call|input at pos)",
    r"tool_use_failed|json_validate_failed|failed to call a function|malformed.function.call",
    r"model (produced|generated) (invalid|output that|an invalid)|XML syntax error",
    r"invalid tool call arguments|remaining in message header|Invalid JSON: EOF while parsing",
)
_CUT_OFF = _words("max_tokens or model output limit was reached")
_ACCOUNT = _words(
    r"insufficient[ _](quota|balance|credit)|credit balance|billing_hard_limit|quota\w*PerDay",
    r"Requests?PerDay|key limit exceeded|API usage limits",
)
_OVERFLOW = _words(
    r"context[ _](length|window|size|limit)|maximum model length|max_model_len|n_ctx",
    r"(prompt|input) is too long|input token count .* exceeds|`inputs` (tokens|must have less)",
    r"max_tokens must be at least 1, got (0|-)|request (entity )?too large",
    r"exceeds? the (maximum allowed (input )?length|configured limit)|maximum prompt length",
    r"reduce the length of the messages|string_above_max_length",
)
_OUTPUT = _words(r"max_(new_|completion_|output_)?tokens|output tokens|completion")
_TOO_MUCH = _words("too large|valid range|maximum allowed|less than or equal to|at most")
_KEY = _words(r"\bkey\b|api_?key|authenticat|unauthori[sz]ed|credential|bearer|access token")
_BAD_KEY = _words(r"API_KEY_INVALID|(invalid|incorrect|valid) api.key|api key (not valid|expired)")
_MODEL = _words(
    r"model_not_found|DeploymentNotFound|(unknown|invalid|no such) model|not a valid model",
    r"model (\S+ )?(does not exist|not exist|(was )?not found)",
)
_RATE = _words(r"rate.?limit|too many requests|RESOURCE_EXHAUSTED")
_DELAY = re.compile(
    r'(?:retryDelay"?: "|(?:try again|retry) (?:in|after) )(?:(\d+)m(?!s))?([\d.]+) ?(ms|s)',
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Refusal:
    status: int
    reason: str
    """The server's own words, which may hold the key."""
    cause: Cause
    retry_after: float = 0


def refusal_in(status: int, body: JsonValue, headers: Mapping[str, str]) -> Refusal | None:
    """None for an answer that is no error. A gateway may send one with a 200."""
    top = next(iter(objects(body)), {})
    failed = [one["error"] for one in (top, *objects(top.get("choices"))) if one.get("error")]
    error = failed[0] if failed else top or body
    if status < 400:
        if not (failed or top.get("object") == "error"):
            return None
        codes = (count(fields(error).get(name)) for name in ("code", "status", "status_code"))
        by_type = 400 if fields(error).get("type") == "invalid_request_error" else 502
        status = next((code for code in codes if 400 <= code < 600), by_type)
    reason, whole = _reason(error, status), json.dumps(error)[:20_000]
    return Refusal(status, reason, _cause(status, reason, whole), _retry_after(headers, whole))


def _reason(error: JsonValue, status: int) -> str:
    if not isinstance(error, dict):
        return str(error or "")[:20_000]
    inner = fields(error.get("innererror") or error.get("inner_error")).get("code")
    named = map(error.get, ("message", "detail", "param", "code"))
    # OpenRouter has its provider's words in `raw`.
    parts = (*named, inner, fields(error.get("metadata")).get("raw"))
    return (" ".join(str(part) for part in parts if part and part != status) or str(error))[:20_000]


def _cause(status: int, reason: str, whole: str) -> Cause:
    passing = status in (408, 409, 429) or (status >= 500 and status not in (501, 505))
    found: dict[Cause, object] = {
        "filter": _FILTER_CODE.search(reason) or (not passing and _FILTER.search(reason)),
        "broken_reply": _BROKEN_REPLY.search(reason),
        "cut_off": _CUT_OFF.search(reason),
        "account": status == 402 or _ACCOUNT.search(whole),
        "output_limit": _only_the_output_is_too_long(reason),
        "overflow": status == 413 or _OVERFLOW.search(reason),
        "rate": status == 429 or _RATE.search(reason),
        "key": _BAD_KEY.search(reason) or (status in (401, 403) and _is_of_the_key(reason)),
        "model": status == 404 or _MODEL.search(reason),
        "busy": passing,
    }
    return next((cause for cause, holds in found.items() if holds), "request")


def _is_of_the_key(reason: str) -> bool:
    return "logprobs" not in reason and (not reason or bool(_KEY.search(reason)))


def _only_the_output_is_too_long(reason: str) -> bool:
    if not _OUTPUT.search(reason) or re.search("without any output|at least 1, got", reason):
        return False
    if "request too large" in reason.lower():  # For a minute's tokens, and so for good.
        return False
    context = re.search(r"context (?:length|limit)\D{0,8}(\d+)", reason)
    prompt = re.search(r"(\d+) (?:input tokens|in the messages|tokens from the input)", reason)
    if context and prompt:
        return int(prompt[1]) < int(context[1])
    return bool(_OVERFLOW.search(reason) or _TOO_MUCH.search(reason))


def _retry_after(headers: Mapping[str, str], body: str) -> float:
    """Seconds, from a header in any of its forms, or else from the words."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        given = headers.get(name, "").strip()
        if re.fullmatch(r"\d{1,9}(\.\d+)?", given):
            return float(given) * unit
        if date := parsedate_tz(given):
            return max(mktime_tz(date) - time.time(), 0)
    if (said := _DELAY.search(body)) and re.fullmatch(r"\d{1,9}(\.\d+)?", said[2]):
        return 60 * int(said[1] or 0) + float(said[2]) / (1_000 if said[3] == "ms" else 1)
    return 0
