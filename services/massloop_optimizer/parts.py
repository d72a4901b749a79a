"""Schemas for the parts of a workflow, sized to a token allowance, and the way back from them."""

from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import JsonValue
from pydantic_core import from_json

from massloop.adapters.models.structured import (
    UnusableAnswerError,
    chars_in,
    choice,
    integer,
    nullable,
    record,
    text,
)
from massloop.domain.documents import JsonObject

ROOMY_TOKENS = 512
"""From this allowance on, the model may write patterns, schemas, hints and several edits."""
FRAME_TOKENS = 14
"""The answer's outer keys, punctuation and end."""
NUMBER: JsonObject = {"type": "number"}
BOOLEAN: JsonObject = {"type": "boolean"}


@dataclass(frozen=True)
class Parts:
    """Each `share` is of `tokens`, the allowance for the strings of one edit or one agent."""

    tokens: float
    roomy: bool
    may_run: bool
    has_files: bool = True
    own_tools: tuple[str, ...] = ()

    def prose(self, share: float, unlike: Iterable[str] = ()) -> JsonObject:
        length = min(chars_in(self.tokens * share), 20_000)
        return text(length, self.least(length, unlike))

    def name(self, share: float, unlike: Iterable[str] = ()) -> JsonObject:
        return self._word("A-Za-z0-9_.-", share, 64, unlike)

    def path(self, share: float) -> JsonObject:
        if self.roomy:
            return text(min(chars_in(self.tokens * share), 255), 1)
        return self._word("A-Za-z0-9_./-", share, 255, ())

    def _word(self, characters: str, share: float, most: int, unlike: Iterable[str]) -> JsonObject:
        # Some servers ignore maxLength beside a pattern, so the pattern bounds the length too.
        length = min(chars_in(self.tokens * share * 0.7), most)
        rest = f"[{characters}]{{{self.least(length, unlike) - 1},{length - 1}}}"
        return {**text(length), "pattern": f"^[A-Za-z0-9]{rest}$"}

    def least(self, length: int, unlike: Iterable[str]) -> int:
        """A small model copies what it is shown, which a string that must be longer rules out."""
        shorter = [len(each) for each in unlike if len(each) < length]
        return 1 if self.roomy else max(shorter, default=0) + 1

    def json_schema(self, share: float) -> JsonObject:
        """A strict API has no free-form objects, so a schema is written inside a string."""
        return self.prose(share)

    def check(
        self, on_report: bool, taken: Iterable[str] = (), paths: Iterable[str] = ()
    ) -> JsonObject:
        """`paths` are the files that are known to be written. A small model must name one."""
        if not self.roomy:
            name, known = self.name(0.4, taken), dict.fromkeys(paths)
            kinds = [
                record(
                    file=choice(known) if known else self.path(0.5), name=name, quotes_task=BOOLEAN
                )
            ]
            kinds += [record(claim=self.name(0.5), name=name)] if on_report else []
            kinds += [record(run=self.prose(0.6), name=name)] if self.may_run else []
            return {"anyOf": list(kinds)}
        name, hint = self.name(0.15), nullable(self.prose(0.2))
        kinds = [
            record(
                file=self.path(0.15),
                name=name,
                pattern=nullable(self.prose(0.15)),
                schema=nullable(self.json_schema(0.35)),
                quotes_task=BOOLEAN,
                hint=hint,
            ),
            record(report=self.json_schema(0.65), name=name, hint=hint),
            record(claim=self.name(0.2), name=name, hint=hint),
        ]
        kinds += [record(run=self.prose(0.65), name=name, hint=hint)] if self.may_run else []
        kinds = kinds if self.has_files else kinds[1:2]
        if self.own_tools:
            arguments = nullable(self.json_schema(0.5))
            kinds += [
                record(called=choice(self.own_tools), name=name, arguments=arguments, hint=hint)
            ]
        return {"anyOf": list(kinds)}

    def bound(self) -> JsonObject:
        if not self.roomy:
            return record(field=self.name(0.5), below=integer(-(10**6), 10**6))
        limits = dict.fromkeys(("above", "at_least", "below", "at_most"), nullable(NUMBER))
        return record(field=self.name(0.2), **limits)

    def condition(self) -> dict[str, JsonObject]:
        """What a return has beside its two ends."""
        when = {"when": nullable(self.json_schema(0.8))} if self.roomy else {}
        return {**when, "times": integer(1, 20 if self.roomy else 3)}


def rationale_tokens(max_tokens: int) -> int:
    return min(max_tokens // 6, 400)


def decoded(value: JsonValue) -> JsonValue:
    """An answer with its nulls dropped, and the schemas that it wrote as strings made objects."""
    if isinstance(value, list):
        return [decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _schema(key, item)
        if key in ("report", "schema", "when", "arguments")
        else decoded(item)
        for key, item in value.items()
        if item is not None
    }


def _schema(key: str, value: JsonValue) -> JsonValue:
    if not isinstance(value, str):
        return value
    try:
        schema: JsonValue = from_json(value, allow_inf_nan=False)
    except ValueError:
        raise UnusableAnswerError(f"`{key}` must hold a JSON Schema, written as JSON") from None
    return schema
