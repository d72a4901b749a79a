"""Typed edits of an agent's contract."""

from typing import Literal

from pydantic import Field

from massloop.adapters.models.structured import UnusableAnswerError
from massloop.domain.contract import Bound, Check, Name, WorkspacePath
from massloop.domain.documents import Document, JsonObject
from massloop.domain.workflow import Agent, Workflow
from massloop_optimizer.team_edits import AgentEdit, agent_in

FieldType = Literal["string", "number", "integer", "boolean", "array", "object"]


class ReportField(Document):
    name: Name
    type: FieldType


class RequireFile(AgentEdit):
    edit: Literal["require_file"]
    path: WorkspacePath

    def revised(self, agent: Agent) -> Agent:
        return _with_contract(agent, files=tuple(dict.fromkeys((*agent.contract.files, self.path))))


class SetReport(AgentEdit):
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
        return _with_contract(agent, report=report)


class AddCheck(AgentEdit):
    """Takes the place of a check of the same name."""

    edit: Literal["add_check"]
    check: Check

    def revised(self, agent: Agent) -> Agent:
        checks = {check.name: check for check in (*agent.contract.checks, self.check)}
        return _with_contract(agent, checks=tuple(checks.values()))


class AddBound(AgentEdit):
    edit: Literal["add_bound"]
    bound: Bound

    def revised(self, agent: Agent) -> Agent:
        return _with_contract(
            agent, bounds=tuple(dict.fromkeys((*agent.contract.bounds, self.bound)))
        )


class RemoveFromContract(Document):
    edit: Literal["remove_check", "remove_bound"]
    name: str
    """agent/check, or agent/field."""

    def apply(self, workflow: Workflow) -> Workflow:
        owner, _, name = self.name.partition("/")
        old = agent_in(workflow, owner)
        if self.edit == "remove_check":
            new = _with_contract(
                old, checks=tuple(c for c in old.contract.checks if c.name != name)
            )
        else:
            new = _with_contract(
                old, bounds=tuple(b for b in old.contract.bounds if b.field != name)
            )
        if new == old:
            raise UnusableAnswerError(f"{self.edit}: there is no {self.name}")
        agents = tuple(new if each is old else each for each in workflow.agents)
        return workflow.model_copy(update={"agents": agents})


def _with_contract(agent: Agent, **changes: object) -> Agent:
    return agent.model_copy(update={"contract": agent.contract.model_copy(update=changes)})
