"""`match: auto`, for answers that are not classes."""

import json
from decimal import Decimal

from massloop.domain.scorers.forms import marked_result, stated_result, unwrapped
from massloop.domain.scorers.number import is_number, number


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
    body = text.removeprefix("\ufeff").strip()
    if body.startswith("```"):
        body = body.partition("\n")[2].removesuffix("```")
    try:
        value = json.loads(body, parse_int=_number, parse_float=_number)
    except (ValueError, ArithmeticError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None


def _number(text: str) -> tuple[Decimal]:
    """In a tuple, since to Python 1 equals true."""
    return (Decimal(text),)
