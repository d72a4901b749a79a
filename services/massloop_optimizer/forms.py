"""The limits of an answer, and a list of edits as one: what is asked for, and how it is read."""

from dataclasses import dataclass

from pydantic import Field, JsonValue, ValidationError

from massloop.adapters.models.structured import (
    UnusableAnswerError,
    array,
    chars_in,
    choice,
    nullable,
    record,
    text,
)
from massloop.domain.contract import ToolName
from massloop.domain.documents import Document, JsonObject
from massloop.domain.task import TextInput
from massloop.domain.workflow import TOOLS, Workflow
from massloop_optimizer.edit_presets import Presets
from massloop_optimizer.edits import Edit, apply_edits
from massloop_optimizer.parts import FRAME_TOKENS, ROOMY_TOKENS, Parts, rationale_tokens

MAX_EDITS = 6
EDIT_TOKENS = 32
"""The keys, punctuation and enums of one small edit or agent. A roomy one has twice that."""

EditOptions = dict[str, dict[str, JsonObject]]
"""Edits by name, each with the schemas of its fields."""


@dataclass(frozen=True)
class Limits:
    max_tokens: int
    max_agents: int
    tools: tuple[ToolName, ...]
    text: TextInput | None = None
    """Set for a text task, whose agents are given no files, built-in tools or commands."""

    @property
    def roomy(self) -> bool:
        return self.max_tokens >= ROOMY_TOKENS

    @property
    def max_edits(self) -> int:
        return min(1 + self.max_tokens // ROOMY_TOKENS, MAX_EDITS)

    def parts(self, count: int) -> Parts:
        """For an answer that has `count` edits or agents."""
        tokens = self.max_tokens - FRAME_TOKENS - rationale_tokens(self.max_tokens)
        overhead = EDIT_TOKENS * (2 if self.roomy else 1)
        may_run, own = "run" in self.tools, tuple(t for t in self.tools if t not in TOOLS)
        return Parts(tokens / count - overhead, self.roomy, may_run, self.text is None, own)

    def tool_list(self) -> JsonObject:
        return nullable(array(choice(self.tools), len(self.tools)))

    def answer(self, **body: JsonObject) -> JsonObject:
        return record(rationale=text(chars_in(rationale_tokens(self.max_tokens))), **body)


class _Edits(Document):
    edits: tuple[Edit, ...] = Field(min_length=1, max_length=4 * MAX_EDITS)


def edits_schema(options: EditOptions, limits: Limits) -> JsonObject:
    edit: JsonObject = {"anyOf": [record(edit=choice([name]), **options[name]) for name in options]}
    return limits.answer(edits=array(edit, limits.max_edits, 1))


def read_edits(answer: JsonObject, incumbent: Workflow, presets: Presets) -> Workflow:
    written = answer.get("edits")
    edits = [_filled(each, presets) for each in written] if isinstance(written, list) else written
    return apply_edits(incumbent, _Edits.model_validate({"edits": edits}).edits)


def _filled(edit: JsonValue, presets: Presets) -> object:
    """An edit that names a preset, with that preset in its place."""
    if not isinstance(edit, dict) or edit.get("edit") not in ("tighten_contract", "add_exemplar"):
        return edit
    name = str(edit.get("task_check") or edit.get("episode"))
    agent = name.partition("/")[0]
    if edit["edit"] == "tighten_contract" and name in presets.checks:
        return {"edit": "add_check", "agent": agent, "check": presets.checks[name]}
    if edit["edit"] == "add_exemplar" and name in presets.exemplars:
        return {"edit": "add_exemplar", "agent": agent, "exemplar": presets.exemplars[name]}
    raise UnusableAnswerError(f"{edit['edit']}: {name!r} is not on offer")


def explained(error: ValidationError) -> str:
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    message = first["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message
