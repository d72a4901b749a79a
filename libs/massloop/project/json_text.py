"""JSON whose numbers keep their spelling, and whose keys cannot repeat."""

import json
from pathlib import Path

from pydantic import JsonValue

from massloop.errors import InputError
from massloop.project.nodes import MAX_DEPTH
from massloop.project.text import quoted


class Number(str):
    """A number as it was written."""

    __slots__ = ()


def parse_json(text: str, path: Path, line: int = 1, prefix: bool = False) -> JsonValue:
    """`text` starts on `line` of `path`. With `prefix`, other text may follow the value."""

    def distinct(pairs: list[tuple[str, JsonValue]]) -> dict[str, JsonValue]:
        fields: dict[str, JsonValue] = {}
        for key, value in pairs:
            if key in fields:
                raise InputError(f"{path}:{line}: the key {quoted(key)} is repeated; keep one")
            fields[key] = value
        return fields

    decoder = json.JSONDecoder(
        object_pairs_hook=distinct,
        parse_int=Number,
        parse_float=Number,
        # Data frames write an empty cell as NaN.
        parse_constant=lambda name: None if name == "NaN" else name,
        strict=False,
    )
    try:
        value: JsonValue = decoder.raw_decode(text)[0] if prefix else decoder.decode(text)
        _check_depth(value, 1)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{line + error.lineno - 1}: not valid JSON: {error.msg.removesuffix(' at')} "
            f"at column {error.colno}. Check its quotes, commas and backslashes."
        ) from None
    except RecursionError:
        raise InputError(
            f"{path}:{line}: the JSON nests over {MAX_DEPTH} deep; flatten it"
        ) from None
    return value


def _check_depth(value: JsonValue, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)
