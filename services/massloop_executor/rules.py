"""A contract as a list of named rules, each with what it asks in words and how it is tested."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from pydantic import JsonValue

from massloop.domain.contract import Bound, Check, Contract
from massloop.domain.conversation import ToolCall
from massloop.domain.documents import JsonObject, clip
from massloop.domain.schemas import matches, violation
from massloop_executor.files import Files
from massloop_executor.values import as_text, degenerate, dotted, parse, walk

REPORT_SCHEMA = "report_schema"
DEGENERATE_VALUES = "degenerate_values"

_NO_REPORT = "there is no report"
_IMPLIED_TYPES = {
    "object": ("properties", "required", "minProperties"),
    "array": ("items", "contains", "minItems", "maxItems"),
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    "string": ("pattern", "minLength", "maxLength"),
}


@dataclass(frozen=True)
class Evidence:
    report: JsonValue
    files: Files
    instruction: str
    calls: Sequence[ToolCall] = ()


Test = Callable[[Evidence], str]


@dataclass(frozen=True)
class Rule:
    name: str
    criterion: str
    test: Test | str
    """A function that says what is wrong, if anything; or a command."""
    verified: bool = True
    hint: str = ""
    instant: bool = False
    """Whether its test takes less time than a hop to a thread would."""


def reads_report(contract: Contract) -> bool:
    return (
        contract.report is not None
        or bool(contract.bounds)
        or any(check.kind in ("claim", "report") for check in contract.checks)
    )


def schema_rule(contract: Contract, schema: JsonObject) -> Rule:
    name = _built_in(REPORT_SCHEMA, contract)
    return Rule(name, f"the report meets {as_text(schema)}", partial(_meets, schema))


def degenerate_rule(contract: Contract) -> Rule:
    def test(seen: Evidence) -> str:
        return _NO_REPORT if seen.report is None else degenerate(seen.report)

    return Rule(_built_in(DEGENERATE_VALUES, contract), "no value is NaN or infinite", test)


def _built_in(name: str, contract: Contract) -> str:
    # No name that a user can give has a colon.
    return f"gate:{name}" if any(check.name == name for check in contract.checks) else name


def stated_rules(contract: Contract) -> Iterator[Rule]:
    """Its files, named checks and bounds."""
    for path in dict.fromkeys(contract.files):
        yield Rule(f"file:{path}", f"{path} is written", partial(_exists, path))
    for check in contract.checks:
        criterion, test = _named(check)
        yield Rule(check.name, criterion, test, check.kind != "claim", check.hint or "")
    for field in dict.fromkeys(bound.field for bound in contract.bounds):
        bounds = [bound for bound in contract.bounds if bound.field == field]
        criterion = f"the report's {field} is {_in_words(bounds)}"
        yield Rule(f"bound:{field}", criterion, partial(_within, field, bounds))


def _named(check: Check) -> tuple[str, Test | str]:
    if check.claim is not None:
        return f"the report's {check.claim} is true", partial(_claimed, check.claim)
    if check.report is not None:
        return f"the report meets {as_text(check.report)}", partial(_meets, strict(check.report))
    if check.file is not None:
        demands = [
            f"matches {check.pattern}" if check.pattern else "",
            f"is JSON that meets {as_text(check.json_schema)}" if check.json_schema else "",
            "quotes the task" if check.quotes_task else "",
            f"quotes {check.quotes_file}" if check.quotes_file else "",
        ]
        criterion = f"{check.file} {' and '.join(filter(None, demands)) or 'is written'}"
        return criterion, partial(_file_holds, check.file, check)
    if check.called is not None:
        how = f" with arguments that meet {as_text(check.arguments)}" if check.arguments else ""
        test = partial(_called, check.called, strict(check.arguments or {}))
        return f"{check.called} is called{how}", test
    return f"`{check.run}` succeeds", str(check.run)


def _called(tool: str, schema: JsonObject, seen: Evidence) -> str:
    wrong = [violation(schema, parse(call.arguments)) for call in seen.calls if call.name == tool]
    if not wrong:
        return f"{tool} was not called, or gave only errors"
    return f"{tool} was called with other arguments: {wrong[-1]}" if all(wrong) else ""


def strict(schema: JsonObject) -> JsonObject:
    """`schema` as a predicate, which a missing value or one of another type does not meet.

    JSON Schema alone lets `{properties: {rows: {minimum: 1}}}` pass {}, "done" and {rows: "no"}.
    """

    def inner(part: JsonValue) -> JsonValue:
        return strict(part) if isinstance(part, dict) else part

    result = dict(schema)
    if implied := [kind for kind, keys in _IMPLIED_TYPES.items() if set(keys) & set(schema)]:
        result.setdefault("type", [*implied])
    if isinstance(named := schema.get("properties"), dict):
        result["properties"] = {name: inner(part) for name, part in named.items()}
        given = schema.get("required")
        needed = [name for name, part in named.items() if part is not False]
        result["required"] = [*(given if isinstance(given, list) else ()), *needed]
    if "items" in schema:
        result["items"] = inner(schema["items"])
    for key in ("allOf", "anyOf", "oneOf"):
        if isinstance(parts := schema.get(key), list):
            result[key] = [inner(part) for part in parts]
    return result


def _meets(schema: JsonObject, seen: Evidence) -> str:
    return _NO_REPORT if seen.report is None else violation(schema, seen.report)


def _claimed(field: str, seen: Evidence) -> str:
    value = seen.report
    for key in field.split("."):
        if not isinstance(value, dict) or key not in value:
            return f"the report has no {field}"
        value = value[key]
    return "" if value is True else f"{field} is {json.dumps(value)}, not true"


def _exists(path: str, seen: Evidence) -> str:
    return "" if seen.files.ends(path, 4_096).strip() else f"{path} is empty"


def _file_holds(path: str, check: Check, seen: Evidence) -> str:
    if problem := _exists(path, seen):
        return problem
    if not check.reads_file:
        return ""
    text = seen.files.read(path).decode().strip()
    if check.pattern and not matches(check.pattern, text):
        return f"{path} does not match {check.pattern}: it holds {clip(text, 100)!r}"
    if check.quotes_task and not _quotes(text, seen.instruction):
        return f"{path} holds {clip(text, 100)!r}, which is not in the task as whole words"
    if source := check.quotes_file:
        if problem := _exists(source, seen):
            return problem
        if not _quotes(text, seen.files.read(source).decode()):
            return f"{path} holds {clip(text, 100)!r}, which is not in {source} as whole words"
    if check.json_schema is None:
        return ""
    try:
        value = parse(text)
    except ValueError as error:
        return f"{path} is not JSON: {error}"
    problem = degenerate(value) or violation(check.json_schema, value)
    return problem and f"in {path}, {problem}"


def _quotes(text: str, source: str) -> bool:
    if text not in source or not re.search(r"\w", text):
        return False
    return re.search(rf"(?<!\w){re.escape(text)}(?!\w)", source) is not None


def _within(field: str, bounds: list[Bound], seen: Evidence) -> str:
    found = [(place, value) for place, value in walk(seen.report) if place[-1:] == (field,)]
    for place, value in found:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return f"{dotted(place)} is {json.dumps(value)}, not a number"
        if not all(bound.allows(value) for bound in bounds):
            return f"{dotted(place)} is {value}, and must be {_in_words(bounds)}"
    return "" if found else f"the report has no {field}"


def _in_words(bounds: list[Bound]) -> str:
    return " and ".join(
        f"{side.replace('_', ' ')} {limit}"
        for bound in bounds
        for side, limit in bound.model_dump(exclude={"field"}, exclude_none=True).items()
    )
