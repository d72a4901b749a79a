"""Typed edits of a workflow, and the pure function that applies them."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field, JsonValue
from pydantic_core import from_json

from massloop.domain.contract import Name, Text, WorkspacePath
from massloop.domain.documents import Document, JsonObject
from massloop.domain.workflow import Agent, Exemplar, ExemplarCall, ToolName, Workflow
from massloop_optimizer.contract_edits import (
    AddBound,
    AddCheck,
    RemoveFromContract,
    RequireFile,
    SetReport,
)
from massloop_optimizer.team_edits import (
    AddAgent,
    AddHop,
    AgentEdit,
    MoveHop,
    RemoveAgent,
    RemoveHop,
)


class SetRole(AgentEdit):
    edit: Literal["set_role"]
    role: Text

    def revised(self, agent: Agent) -> Agent:
        return agent.model_copy(update={"role": self.role})


class SetInstruction(AgentEdit):
    edit: Literal["set_instruction"]
    instruction: Text

    def revised(self, agent: Agent) -> Agent:
        return agent.model_copy(update={"instruction": self.instruction})


class SetTools(AgentEdit):
    edit: Literal["set_tools"]
    tools: tuple[ToolName, ...] | None = None

    def revised(self, agent: Agent) -> Agent:
        return agent.model_copy(update={"tools": self.tools})


class SetSees(AgentEdit):
    edit: Literal["set_sees"]
    sees: tuple[Name, ...] = ()

    def revised(self, agent: Agent) -> Agent:
        return agent.model_copy(update={"sees": tuple(dict.fromkeys(self.sees))})


class AddExemplar(AgentEdit):
    edit: Literal["add_exemplar"]
    exemplar: Exemplar

    def revised(self, agent: Agent) -> Agent:
        return agent.model_copy(update={"exemplars": (*agent.exemplars, self.exemplar)})


class WriteExemplar(AgentEdit):
    """For want of a good episode: one that replies, or writes at most one file and reports."""

    edit: Literal["write_exemplar"]
    prompt: Text
    path: WorkspacePath | None = None
    content: str = ""
    reports: str = ""
    reply: Text | None = None

    def revised(self, agent: Agent) -> Agent:
        calls = () if self.reply else self._calls(agent)
        exemplar = Exemplar(prompt=self.prompt, calls=calls, reply=self.reply)
        return agent.model_copy(update={"exemplars": (*agent.exemplars, exemplar)})

    def _calls(self, agent: Agent) -> tuple[ExemplarCall, ...]:
        report: JsonValue = self.reports
        if agent.contract.report is not None:
            with suppress(ValueError):
                report = from_json(self.reports, allow_inf_nan=False)
        calls = [ExemplarCall(tool="finish", arguments={"report": report})]
        if self.path:
            written: JsonObject = {"path": self.path, "content": self.content}
            calls.insert(0, ExemplarCall(tool="write_file", arguments=written))
        return tuple(calls)


class SetReading(Document):
    edit: Literal["set_reading"]
    reading: Text | None = None

    def apply(self, workflow: Workflow) -> Workflow:
        return workflow.model_copy(update={"reading": self.reading})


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
