"""Reading a server's JSON, in which any field may be missing, null or of another type."""

import math

from pydantic import JsonValue

from massloop.domain.documents import JsonObject


def fields(value: JsonValue) -> JsonObject:
    return value if isinstance(value, dict) else {}


def objects(value: JsonValue) -> list[JsonObject]:
    """Those in a list. One that stands alone counts as a list of one."""
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, dict)]


def string(value: JsonValue) -> str:
    return value if isinstance(value, str) else ""


def count(value: JsonValue) -> int:
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 16:
        return int(value)
    return int(value) if isinstance(value, int | float) and 0 < value < 2**48 else 0


def number(value: JsonValue) -> float | None:
    return float(value) if isinstance(value, int | float) and not math.isnan(value) else None
