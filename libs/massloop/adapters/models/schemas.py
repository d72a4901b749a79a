"""JSON Schemas as decoders take them. The caller still validates against the original."""

from collections.abc import Callable

from pydantic import JsonValue

from massloop.domain.documents import JsonObject

_COMBINED = {"allOf", "anyOf", "oneOf", "$ref"}
_PORTABLE = {
    *("type", "description", "enum", "anyOf", "items", "$ref", "$defs", "definitions"),
    *("properties", "required", "additionalProperties"),
}
_BOUNDS = {
    "maxLength": "At most {} characters.",
    "minItems": "At least {} items.",
    "maxItems": "At most {} items.",
    "minimum": "At least {}.",
    "maximum": "At most {}.",
    "pattern": "It matches {}.",
}


def is_strict(schema: JsonObject) -> bool:
    """Whether OpenAI's strict mode can take it: all is typed, and every key listed and required."""
    faults = []

    def check(node: JsonObject) -> JsonObject:
        listed, required = node.get("properties", {}), node.get("required", [])
        if "object" in str(node.get("type")):
            needed = set(map(str, required)) if isinstance(required, list) else None
            whole = isinstance(listed, dict) and listed.keys() == needed
            faults.append(not whole or node.get("additionalProperties") is not False)
        faults.append("array" in str(node.get("type")) and "items" not in node)
        faults.append(not node.keys() & {"type", "anyOf", "$ref"})
        return node

    _map(schema, check)
    return schema.get("type") == "object" and not any(faults)


def closed(schema: JsonObject) -> JsonObject:
    """With no keys but the listed ones, where it says nothing: a small model invents them."""

    def close(node: JsonObject) -> JsonObject:
        listed, required = node.get("properties"), node.get("required", [])
        if not isinstance(listed, dict) or not isinstance(required, list) or _COMBINED & set(node):
            return node
        if any(name not in listed for name in required):
            return node
        return {**node, "additionalProperties": node.get("additionalProperties", False)}

    return _map(schema, close)


def for_servers(schema: JsonObject) -> JsonObject:
    """With no length beside a pattern. vLLM refuses the pair, at the cost of every other bound."""

    def strip(node: JsonObject) -> JsonObject:
        lengths = ("minLength", "maxLength") if "pattern" in node else ()
        return {key: value for key, value in node.items() if key not in lengths}

    return _map(schema, strip)


def portable(schema: JsonObject) -> JsonObject:
    """With only the keywords that the strictest hosted APIs know, and its bounds in words."""

    def strip(node: JsonObject) -> JsonObject:
        if "const" in node:
            node = {**node, "enum": [node["const"]]}
        if "oneOf" in node:
            node = {**node, "anyOf": node["oneOf"]}
        kept = {key: value for key, value in node.items() if key in _PORTABLE}
        if bounds := [words.format(node[key]) for key, words in _BOUNDS.items() if key in node]:
            kept["description"] = " ".join([str(node.get("description", "")), *bounds]).strip()
        if "enum" in kept and "type" not in kept and _all_text(kept["enum"]):
            kept["type"] = "string"
        return kept

    return _map(schema, strip)


def _all_text(values: JsonValue) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _map(schema: JsonObject, change: Callable[[JsonObject], JsonObject]) -> JsonObject:
    def visit(node: JsonValue) -> JsonValue:
        if isinstance(node, list):
            return [visit(item) for item in node]
        return _map(node, change) if isinstance(node, dict) else node

    result = dict(change(schema))
    for key, value in result.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            result[key] = {name: visit(part) for name, part in value.items()}
        elif key in ("items", "prefixItems", "anyOf", "oneOf"):
            result[key] = visit(value)
    return result
