"""JSON Schemas and patterns that users and models write, held to limits."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import regex
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from pydantic import AfterValidator, JsonValue, StringConstraints

from massloop.domain.documents import JsonObject

MAX_SCHEMA_CHARS = 20_000
MAX_SCHEMA_DEPTH = 32
MAX_SCHEMA_NODES = 5_000
PATTERN_SECONDS = 1.0

# The first four resolve references by rules of their own, past the limits kept here. The last
# matches with an engine that has no time limit.
_REFUSED = ("$id", "$anchor", "$dynamicRef", "$dynamicAnchor", "patternProperties")
_NAME_MAPS = ("properties", "$defs", "definitions", "dependentSchemas")
_DATA = ("const", "enum", "default", "examples")


def matches(pattern: str, text: str) -> bool:
    """Whether `pattern` is found in `text`. Raises TimeoutError on runaway backtracking."""
    return regex.search(pattern, text, timeout=PATTERN_SECONDS) is not None


def _pattern(_: object, pattern: str, value: object, __: object) -> Iterator[ValidationError]:
    if isinstance(value, str) and not matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


_Validator: Any = validators.extend(Draft202012Validator, {"pattern": _pattern})  # type: ignore[no-untyped-call]


def violation(schema: JsonObject, value: JsonValue) -> str:
    """How `value` breaks `schema`, or an empty string. Raises TimeoutError as `matches` does."""
    error = best_match(_Validator(schema).iter_errors(value))
    return f"{error.json_path}: {error.message}" if error else ""


def checked_pattern(pattern: str) -> str:
    # Counted repeats are unrolled when a pattern is compiled, so nested ones can exhaust memory.
    size = 1
    for count in regex.findall(r"\)\{(\d+)", pattern):
        size *= max(int(count), 1)
    if size * max(map(int, ["1", *regex.findall(r"(?<!\))\{(\d+)", pattern)])) > 100_000:
        raise ValueError("the pattern's counted repeats multiply to over 100,000; use + or *")
    try:
        regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _target(root: JsonObject, reference: JsonValue) -> JsonValue:
    if not isinstance(reference, str) or not reference.startswith("#/"):
        raise ValueError(f"$ref {reference!r} must point inside the schema, as in #/$defs/row")
    node: JsonValue = root
    for part in reference[2:].split("/"):
        key = part.replace("~1", "/").replace("~0", "~")
        if not isinstance(node, dict) or key not in node:
            raise ValueError(f"$ref {reference!r} points at nothing")
        node = node[key]
    return node


def inline_references(root: JsonObject) -> JsonObject:
    """`root` with every `$ref` replaced by its target, so that it can sit inside another schema."""
    nodes = 0

    def expand(node: JsonValue, depth: int) -> JsonValue:
        nonlocal nodes
        nodes += 1
        if depth > MAX_SCHEMA_DEPTH:
            raise ValueError(
                f"the schema nests over {MAX_SCHEMA_DEPTH} deep, or a $ref leads back to itself"
            )
        if nodes > MAX_SCHEMA_NODES:
            raise ValueError(f"the schema has over {MAX_SCHEMA_NODES} parts with $ref followed")
        if isinstance(node, list):
            return [expand(item, depth + 1) for item in node]
        if not isinstance(node, dict):
            return node
        result: JsonObject = {}
        for key, value in node.items():
            if key in _REFUSED:
                raise ValueError(f"the schema keyword {key} is not supported; leave it out")
            if key == "pattern" and isinstance(value, str):
                checked_pattern(value)
            if key in _DATA:
                result[key] = value
            elif key in _NAME_MAPS and isinstance(value, dict):
                result[key] = {name: expand(part, depth + 1) for name, part in value.items()}
            elif key not in ("$ref", "$schema"):
                result[key] = expand(value, depth + 1)
        result.pop("$defs", None)
        result.pop("definitions", None)
        if "$ref" not in node:
            return result
        target = expand(_target(root, node["$ref"]), depth + 1)
        return {"allOf": [target, result]} if result else target

    expanded = expand(root, 0)
    return expanded if isinstance(expanded, dict) else {"allOf": [expanded]}


def _checked_schema(schema: JsonObject) -> JsonObject:
    if len(json.dumps(schema)) > MAX_SCHEMA_CHARS:
        raise ValueError(f"the schema is over {MAX_SCHEMA_CHARS} characters; make it smaller")
    schema = inline_references(schema)
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"not a JSON Schema: at {error.json_path}, {error.message}") from None
    return schema


Schema = Annotated[JsonObject, AfterValidator(_checked_schema)]
Pattern = Annotated[
    str, StringConstraints(min_length=1, max_length=1000), AfterValidator(checked_pattern)
]
