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
from massloop.domain.documents import JsonObject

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
    r"reduce the length of the messages|string_above_max_length|model token limit",
    r"range of input length|prompt exceeds max|prompt token count of|too many tokens(:| in)",
)
_OUTPUT = _words(
    r"max_?(new_|completion_|output_?)?tokens|(output|completion) tokens|maximum tokens you",
    r"(in|for) the (completion|output)|or completion",
)
_TOO_MUCH = _words(
    r"too large|\brange\b|maximum allowed|less than or equal to|at most|<=|tokens > \d|model limit"
)
_PER_MINUTE = re.compile(r"Request too large.*?Limit (\d{1,9}), Requested (\d{1,9})")
_KEY = _words(r"\bkey\b|api_?key|authenticat|unauthori[sz]ed|credential|bearer|access token")
_BAD_KEY = _words(r"API_KEY_INVALID|(invalid|incorrect|valid) api.key|api key (not valid|expired)")
_MODEL = _words(
    r"model_not_found|DeploymentNotFound|(unknown|invalid|no such) model|not a valid model",
    r"model (\S+ )?(does not exist|not exist|(was )?not found)",
)
_NO_ROUTE = _words("No endpoints found that (support|can handle)")
"""OpenRouter's 404 for a field that none of a model's hosts takes."""
_RATE = _words(r"rate.?limit|too many requests|RESOURCE_EXHAUSTED")
_CROWDED = _words("Context size has been exceeded")
"""llama.cpp's slots share one context, and it ends all their replies when they fill it together."""
_SPAN = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h)")
_DELAY = _words(rf'(?:retryDelay"?: "|(?:try again|retry) (?:in|after) )((?:{_SPAN.pattern})+)')
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600}
_QUOTED = re.compile(r""", ?['"]input['"]:.*|\binput_value=.*""", re.DOTALL)
"""A validator repeats what it was sent, and a task may speak of anything."""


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
    error = _unquoted(failed[0] if failed else fields(top.get("base_resp")) or top or body)
    codes = (count(fields(error).get(name)) for name in ("code", "status", "status_code"))
    given = status if status >= 400 else next((code for code in codes if 400 <= code < 600), 0)
    if status < 400:
        if not (failed or _is_bare_error(top, given)):
            return None
        status = given or (400 if fields(error).get("type") == "invalid_request_error" else 502)
    reason, whole = _reason(error, status), json.dumps(error)[:20_000]
    cause = _cause(status, reason, whole, guessed=not given)
    return Refusal(status, reason, cause, _retry_after(headers, whole))


def excess_tokens(reason: str) -> int:
    """By how many a request passes all of a minute's tokens, towards which its limit counts."""
    said = _PER_MINUTE.search(reason)
    return max(int(said[2]) - int(said[1]), 0) if said else 0


def _is_bare_error(top: JsonObject, status: int) -> bool:
    """One with no `error` around it."""
    signs = (
        top.get("object") == "error",
        top.get("success") is False,
        fields(top.get("base_resp")).get("status_code"),
        top.keys() == {"detail"},
        status,
    )
    return any(signs) and not top.get("choices")


def _unquoted(value: JsonValue, depth: int = 8) -> JsonValue:
    if isinstance(value, str):
        return _QUOTED.sub("", value)
    if isinstance(value, list):
        return [_unquoted(one, depth - 1) for one in value if depth]
    if isinstance(value, dict):
        kept = (key for key in value if depth and key not in ("input", "flagged_input"))
        return {key: _unquoted(value[key], depth - 1) for key in kept}
    return value


def _reason(error: JsonValue, status: int) -> str:
    if not isinstance(error, dict):
        return str(error or "")[:20_000]
    inner = fields(error.get("innererror") or error.get("inner_error")).get("code")
    named = map(error.get, ("message", "msg", "status_msg", "detail", "param", "code"))
    # OpenRouter has its provider's words in `raw`.
    parts = (*named, inner, fields(error.get("metadata")).get("raw"))
    return (" ".join(str(part) for part in parts if part and part != status) or str(error))[:20_000]


def _cause(status: int, reason: str, whole: str, guessed: bool) -> Cause:
    passing = status in (408, 409, 429) or (status >= 500 and status not in (501, 505))
    may_filter = guessed or not (passing or status == 404)
    may_be_size = status != 429 or "too large" in reason or "context" in reason
    found: dict[Cause, object] = {
        "broken_reply": _BROKEN_REPLY.search(reason),  # First, since it quotes the reply.
        "filter": _FILTER_CODE.search(reason) or (may_filter and _FILTER.search(reason)),
        "cut_off": _CUT_OFF.search(reason),
        "account": status == 402 or _ACCOUNT.search(whole),
        "request": _NO_ROUTE.search(reason),
        "output_limit": may_be_size and _only_the_output_is_too_long(reason),
        "overflow": status == 413 or (may_be_size and _is_overflow(reason)),
        "rate": status == 429 or _RATE.search(reason) or _CROWDED.search(reason),
        "key": _BAD_KEY.search(reason) or _is_of_the_key(status, reason),
        "model": status == 404 or _MODEL.search(reason),
        "busy": passing,
    }
    return next((cause for cause, holds in found.items() if holds), "request")


def _is_overflow(reason: str) -> bool:
    return bool(_OVERFLOW.search(reason)) and not _CROWDED.search(reason)


def _is_of_the_key(status: int, reason: str) -> bool:
    firewall = status == 403 and "<html" in reason.lower()  # It may object to one prompt.
    if status not in (401, 403) or firewall or "logprobs" in reason:
        return False
    return not reason or bool(_KEY.search(reason))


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
    spans = _SPAN.findall(said[1].lower()) if (said := _DELAY.search(body)) else []
    return sum(float(amount) * _SECONDS[unit] for amount, unit in spans)
