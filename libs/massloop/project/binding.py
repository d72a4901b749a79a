"""Nodes as a typed document, or an error that names the place, the cause and the fix."""

import re
from collections.abc import Sequence
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Literal, TypeVar, Union, get_args, get_origin

from pydantic import AwareDatetime, JsonValue, ValidationError
from pydantic_core import ErrorDetails

from massloop.domain.documents import AS_KEYS, AS_TEXT, Document
from massloop.domain.workflow import CONTROLS, TOOLS, ExemplarCall
from massloop.errors import InputError, UpgradeError
from massloop.project.nodes import Node
from massloop.project.text import nearest, quoted

D = TypeVar("D", bound=Document)

_NUMBER = re.compile(r"[-+]?((0|[1-9]\d{0,29})(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}\.000")
_NAME_RULE = "must be 1 to 64 letters, digits, _ . or -, starting with a letter or digit"
_TIME = "a date, a time and a zone, as in 2030-12-31T00:00:00Z"
_EXPECTED = {
    "datetime": _TIME,
    "timezone": _TIME,
    "int": "a whole number, in digits alone",
    "float": "a number, such as 0.5 or 1e-4",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text; if it has : [ or {, put quotes round it",
    "tuple": "a list, as in [a, b]",
    "dict": "a mapping of keys to values",
}


class _Arguments(Document):
    """A built-in tool's arguments are text, all but the report of `finish`."""

    report: JsonValue


def bind(node: Node, kind: type[D]) -> D:
    version = node.get("format")
    if version and "format" in kind.model_fields and version.value in tuple("23456789"):
        raise UpgradeError(f"{version.place}: this is a later format; upgrade massloop")
    try:
        return kind.model_validate(_data(node, kind))
    except ValidationError as error:
        # A misspelt key also shows as a missing one, which is the less useful message.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise InputError(_message(first, node, kind)) from None


def _data(node: Node, kind: object) -> JsonValue:
    """Values stay text, which pydantic parses by their field's type, except in free-form JSON."""
    kind, value = _essence(kind), node.value
    if isinstance(value, list):
        return [_data(item, _child(kind, 0)) for item in value]
    if isinstance(value, dict):
        tool = value.get("tool") if kind is ExemplarCall else None
        own = tool is not None and tool.value not in (*TOOLS, *CONTROLS)
        return {
            key: _data(item, JsonValue if own and key == "arguments" else _child(kind, key))
            for key, item in value.items()
            if item.value is not None or not _may_be_left_empty(kind, key)
        }
    # pydantic would take 20301231 for seconds since 1970.
    if kind is AwareDatetime and value and ":" not in value:
        raise InputError(f"{node.place}: {quoted(value)} must be {_TIME}")
    if value is None or not node.bare:
        return value
    if kind is JsonValue and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if kind in (JsonValue, int, Literal[1]) and _NUMBER.fullmatch(value):
        if kind is int and _GROUPED.fullmatch(value):
            raise InputError(f"{node.place}: {value} may mean thousands; write digits alone")
        number = Decimal(value)
        whole = "." not in value if kind is JsonValue else True
        return int(number) if whole and number == int(number) else float(number)
    return value


def _essence(kind: object) -> object:
    """A type without its constraints and its `| None`. Of text or a document, the document."""
    if get_origin(kind) is Annotated:
        return _essence(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        parts = [_essence(part) for part in get_args(kind) if part is not NoneType]
        return next(filter(_fields, parts), parts[0])
    return kind


def _fields(kind: object) -> dict[str, object]:
    if not (isinstance(kind, type) and issubclass(kind, Document)):
        return {}
    return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}


def _child(kind: object, key: str | int) -> object:
    if kind is JsonValue or get_origin(kind) is dict:
        return JsonValue
    if get_origin(kind) is tuple:
        return _essence(get_args(kind)[0])
    if kind is ExemplarCall and key == "arguments":
        return _Arguments
    return _essence(_fields(kind).get(str(key), str))


def _may_be_left_empty(kind: object, key: str) -> bool:
    """A section, or a list that is empty by default, as when its lines are commented out."""
    if not (isinstance(kind, type) and issubclass(kind, Document) and key in kind.model_fields):
        return False
    field = kind.model_fields[key]
    return field.default == () or bool(_fields(field.annotation))


def _message(error: ErrorDetails, node: Node, root: type[Document]) -> str:
    path: list[str | int] = []
    kinds: list[object] = [root]
    for part in error["loc"]:
        if part in (AS_TEXT.tag, AS_KEYS.tag):
            continue
        child = node.get(part)
        if child is None and error["type"] not in ("missing", "extra_forbidden"):
            break  # What remains names the members of a union.
        node = child or node
        path.append(part)
        kinds.append(_child(kinds[-1], part))
    if error["type"] == "extra_forbidden":
        return f"{node.place}: {_unknown_key(path, kinds[-2], root)}"
    name = _dotted(path)
    if error["type"] == "value_error":
        return f"{node.place}: {name}{': ' if name else ''}{error['ctx']['error']}"
    return f"{node.place}: {name or 'the file'} {_cause(error, node, kinds[-1])}"


def _cause(error: ErrorDetails, node: Node, kind: object) -> str:
    """Free text is never repeated, as it may be an API key pasted by mistake."""
    fault, context = error["type"], error.get("ctx", {})
    family = fault.partition("_")[0]
    found = f", not {quoted(node.value)}" if isinstance(node.value, str) else ""
    if fault == "missing":
        return "is missing; add it"
    if node.value is None:
        empty = "; for an empty list write []" if family == "tuple" else ""
        return f"has no value; give it one, or remove it{empty}"
    if fault == "model_type":
        return f"must hold keys, such as {next(k for k in _fields(kind) if k != 'format')}: ..."
    if fault == "string_pattern_mismatch":
        if error["loc"][-1] == "api_key_env":
            return "must be the name of an environment variable, such as OPENAI_API_KEY"
        if error["loc"][-2:-1] == ("env",):
            return "must be the name of an environment variable, and not its value"
        return _NAME_RULE + ("" if error["loc"][-1] == "[key]" else found)
    if fault in ("string_too_short", "too_short"):
        return "is empty; fill it in"
    if fault in ("string_too_long", "too_long"):
        unit = "characters" if family == "string" else "items"
        return f"is over the limit of {context['max_length']:,} {unit}; shorten it"
    if family in _EXPECTED:
        return f"must be {_EXPECTED[family]}{found if family not in ('string', 'dict') else ''}"
    return error["msg"].replace("Input should", "must") + found


def _unknown_key(path: Sequence[str | int], section: object, root: object) -> str:
    key, keys = str(path[-1]), [key for key in _fields(section) if key != "format"]
    where = f" in {_dotted(path[:-1])}" if path[:-1] else ""
    homes = [_dotted(home) for home in _homes(root, ()) if home[-1] == key]
    if close := nearest(key, keys, 0.8 if homes else 0.6):
        fix = f"Did you mean {close}?"
    elif homes:
        fix = f"Did you mean {homes[0]}? Check the indentation."
    else:
        fix = f"The keys here are {', '.join(keys)}."
    if ":" in key or "=" in key:
        key, fix = re.split("[:=]", key)[0], "Write it as `key: value`, with a space."
    elif "." in key:
        fix = "In a file, nest the keys in place of joining them with dots."
    return f"unknown key {quoted(key)}{where}. {fix}"


def _homes(kind: object, path: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The path of every key under `kind`, shortest first."""
    kind = _child(kind, 0) if get_origin(kind) is tuple else kind
    homes = [(*path, key) for key in _fields(kind)]
    deeper = [each for home in homes for each in _homes(_child(kind, home[-1]), home)]
    return sorted(homes + deeper, key=len)


def _dotted(path: Sequence[str | int]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return "".join(parts).removeprefix(".")
