"""`match: auto`, for answers that are not classes."""

import json

import regex

from massloop.domain.scorers.forms import marked_result, normalized, stated_result, unwrapped
from massloop.domain.scorers.number import is_number, number

_FENCE = regex.compile(r"(?s)```\w*\n(.*)```")


def auto(reply: str, answer: str) -> bool:
    """A number as a number, JSON as JSON, and other text but for its case, spacing and quotes."""
    if unwrapped(reply) == unwrapped(answer):
        return True
    if is_number(answer):
        return number(reply, answer)
    if (structure := _structure(answer)) is not None:
        return _structure(reply) == structure
    wanted = unwrapped(marked_result(answer) or answer)
    return wanted in (unwrapped(reply), unwrapped(stated_result(reply) or reply))


def _structure(text: str) -> object:
    fenced = _FENCE.fullmatch(normalized(text))
    try:
        value = json.loads(fenced[1] if fenced else text.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None
