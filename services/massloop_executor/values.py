"""JSON and text that a model wrote, which may hold anything."""

import json
import math
from collections.abc import Iterator

from pydantic import JsonValue

from massloop.domain.documents import encodable

MAX_DEPTH = 64

_DEGENERATE = {sign + word for sign in ("", "+", "-") for word in ("nan", "inf", "infinity")}

Place = tuple[str | int, ...]


def parse(text: str) -> JsonValue:
    """JSON, with NaN and Infinity let through for a gate to name. Raises ValueError."""
    too_deep = ValueError(f"it nests over {MAX_DEPTH} deep")
    try:
        value: JsonValue = json.loads(text)
    except RecursionError:
        raise too_deep from None
    for place, part in walk(value):
        if len(place) > MAX_DEPTH:
            raise too_deep
        if any(isinstance(word, str) and encodable(word) != word for word in (part, *place[-1:])):
            raise ValueError("it holds half of a surrogate pair")
    return value


def walk(value: JsonValue, place: Place = ()) -> Iterator[tuple[Place, JsonValue]]:
    """`value` and everything in it, each with the keys that lead there."""
    yield place, value
    if isinstance(value, dict):
        for key, part in value.items():
            yield from walk(part, (*place, key))
    elif isinstance(value, list):
        for index, part in enumerate(value):
            yield from walk(part, (*place, index))


def storable(value: JsonValue) -> JsonValue:
    """`value` with the numbers that JSON cannot hold as the strings NaN, Infinity and -Infinity."""
    if isinstance(value, dict):
        return {key: storable(part) for key, part in value.items()}
    if isinstance(value, list):
        return [storable(part) for part in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def degenerate(value: JsonValue) -> str:
    """Where `value` holds NaN or infinity, as a number or spelt out, or an empty string."""
    for place, part in walk(storable(value)):
        if isinstance(part, str) and part.strip().lower() in _DEGENERATE:
            return f"{dotted(place)} is {part.strip()}"
    return ""


def dotted(place: Place) -> str:
    return ".".join(map(str, ("$", *place)))


def as_text(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
