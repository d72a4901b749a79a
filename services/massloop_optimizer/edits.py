"""Typed edits of a workflow, and the pure function that applies them."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field, JsonValue
from pydantic_core import from_json

from massloop.core.contract import Bound, Check, Name, Text, WorkspacePath
from massloop.core.documents import Document, JsonObject
from massloop.core.workflow import Agent, Exemplar, ExemplarCall, ToolName, Workflow
from massloop.models.structured import UnusableAnswerError
from massloop_optimizer.rewiring import AddAgent, AddHop, MoveHop, RemoveAgent, RemoveHop, agent_in

FieldType = Literal["string", "number", "integer", "boolean", "array", "object"]


class ReportField(Document):
    name: Name
    type: FieldType


class _AgentEdit(Document):
    agent: str

    def apply(self, workflow: Workflow) -> Workflow:
        old = agent_in(workflow, self.agent)
        agents = tuple(self.revised(old) if each is old else each for each in workflow.agents)
        return workflow.model_copy(update={"agents": agents})

    def revised(self, agent: Agent) -> Agent:
        raise NotImplementedError


class SetRole(_AgentEdit):
    edit: Literal["set_role"]
    role: Text

    def revised(self, agent: Agent) -> Agent:
        return agent.model_copy(update={"role": self.role})


class SetInstruction(_AgentEdit):
    edit: Literal["set_instruction"]
    instruction: Text

    def revised(self, agent: Agent) -> Agent:
        return agent.model_copy(update={"instruction": self.instruction})


class SetTools(_AgentEdit):
    edit: Literal["set_tools"]
    tools: tuple[ToolName, ...] | None = None

    def revised(self, agent: Agent) -> Agent:
        return agent.model_copy(update={"tools": self.tools})


class SetSees(_AgentEdit):
    edit: Literal["set_sees"]
    sees: tuple[Name, ...] = ()

    def revised(self, agent: Agent) -> Agent:
        return agent.model_copy(update={"sees": tuple(dict.fromkeys(self.sees))})


class AddExemplar(_AgentEdit):
    edit: Literal["add_exemplar"]
    exemplar: Exemplar

    def revised(self, agent: Agent) -> Agent:
        return agent.model_copy(update={"exemplars": (*agent.exemplars, self.exemplar)})


class WriteExemplar(_AgentEdit):
    """For want of a good episode: one that writes at most one file, and reports."""

    edit: Literal["write_exemplar"]
    prompt: Text
    path: WorkspacePath | None = None
    content: str = ""
    reports: str

    def revised(self, agent: Agent) -> Agent:
        report: JsonValue = self.reports
        if agent.contract.report is not None:
            with suppress(ValueError):
                report = from_json(self.reports, allow_inf_nan=False)
        calls = [ExemplarCall(tool="finish", arguments={"report": report})]
        if self.path:
            written: JsonObject = {"path": self.path, "content": self.content}
            calls.insert(0, ExemplarCall(tool="write_file", arguments=written))
        exemplar = Exemplar(prompt=self.prompt, calls=tuple(calls))
        return agent.model_copy(update={"exemplars": (*agent.exemplars, exemplar)})


class SetReading(Document):
    edit: Literal["set_reading"]
    reading: Text | None = None

    def apply(self, workflow: Workflow) -> Workflow:
        return workflow.model_copy(update={"reading": self.reading})


class RequireFile(_AgentEdit):
    edit: Literal["require_file"]
    path: WorkspacePath

    def revised(self, agent: Agent) -> Agent:
        return _promising(agent, files=tuple(dict.fromkeys((*agent.contract.files, self.path))))


class SetReport(_AgentEdit):
    edit: Literal["set_report"]
    fields: tuple[ReportField, ...] = Field(min_length=1)

    def revised(self, agent: Agent) -> Agent:
        before = (agent.contract.report or {}).get("properties")
        properties: JsonObject = {}
        for field in self.fields:
            # A field that keeps its name and type keeps its constraints.
            old = before.get(field.name) if isinstance(before, dict) else None
            same = isinstance(old, dict) and old.get("type") == field.type
            properties[field.name] = old if same else {"type": field.type}
        report = {"type": "object", "required": list(properties), "properties": properties}
        return _promising(agent, report=report)


class AddCheck(_AgentEdit):
    """Takes the place of a check of the same name."""

    edit: Literal["add_check"]
    check: Check

    def revised(self, agent: Agent) -> Agent:
        checks = {check.name: check for check in (*agent.contract.checks, self.check)}
        return _promising(agent, checks=tuple(checks.values()))


class AddBound(_AgentEdit):
    edit: Literal["add_bound"]
    bound: Bound

    def revised(self, agent: Agent) -> Agent:
        return _promising(agent, bounds=tuple(dict.fromkeys((*agent.contract.bounds, self.bound))))


class RemoveFromContract(Document):
    edit: Literal["remove_check", "remove_bound"]
    name: str
    """agent/check, or agent/field."""

    def apply(self, workflow: Workflow) -> Workflow:
        owner, _, name = self.name.partition("/")
        old = agent_in(workflow, owner)
        if self.edit == "remove_check":
            new = _promising(old, checks=tuple(c for c in old.contract.checks if c.name != name))
        else:
            new = _promising(old, bounds=tuple(b for b in old.contract.bounds if b.field != name))
        if new == old:
            raise UnusableAnswerError(f"{self.edit}: there is no {self.name}")
        agents = tuple(new if each is old else each for each in workflow.agents)
        return workflow.model_copy(update={"agents": agents})


Edit = Annotated[
    SetRole
    | SetInstruction
    | SetTools
    | SetSees
    | AddExemplar
    | WriteExemplar
    | SetReading
    | RequireFile
    | SetReport
    | AddCheck
    | AddBound
    | RemoveFromContract
    | AddAgent
    | RemoveAgent
    | AddHop
    | MoveHop
    | RemoveHop,
    Field(discriminator="edit"),
]


def apply_edits(workflow: Workflow, edits: Iterable[Edit]) -> Workflow:
    """Raises UnusableAnswerError if one cannot apply, and ValidationError if the result is bad."""
    for edit in edits:
        workflow = edit.apply(workflow)
    return Workflow.model_validate(workflow.model_dump())


def _promising(agent: Agent, **changes: object) -> Agent:
    return agent.model_copy(update={"contract": agent.contract.model_copy(update=changes)})
