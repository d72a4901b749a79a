"""Typed edits of a workflow, and the pure function that applies them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import Annotated, Literal

from pydantic import Field, JsonValue
from pydantic_core import from_json

from massloop.adapters.models.structured import UnusableAnswerError
from massloop.domain.contract import Bound, Check, Contract, Name, Text, ToolName, WorkspacePath
from massloop.domain.documents import Document, JsonObject
from massloop.domain.schemas import Schema
from massloop.domain.workflow import (
    ORCHESTRATOR,
    Agent,
    Exemplar,
    ExemplarCall,
    Hop,
    Workflow,
    leads,
)

ARROW = " -> "
FieldType = Literal["string", "number", "integer", "boolean", "array", "object"]


class AgentEdit(Document):
    """An edit of one agent, which keeps its place in the team."""

    agent: str

    def apply(self, workflow: Workflow) -> Workflow:
        old = agent_in(workflow, self.agent)
        agents = tuple(self.revised(old) if each is old else each for each in workflow.agents)
        return workflow.model_copy(update={"agents": agents})

    def revised(self, agent: Agent) -> Agent:
        raise NotImplementedError


class AddAgent(Document):
    """An id that is taken gets a number."""

    edit: Literal["add_agent"]
    id: Name
    role: Text
    instruction: Text
    files: tuple[WorkspacePath, ...] = ()
    after: str | None = None
    before: str | None = None

    def apply(self, workflow: Workflow) -> Workflow:
        names = (self.id if number == 1 else f"{self.id[:60]}_{number}" for number in count(1))
        name = next(each for each in names if each != ORCHESTRATOR and not workflow.agent(each))
        contract = Contract(files=self.files)
        agent = Agent(id=name, role=self.role, instruction=self.instruction, contract=contract)
        hops = [_hop(agent_in(workflow, self.after).id, name)] if self.after else []
        hops += [_hop(name, agent_in(workflow, self.before).id)] if self.before else []
        # The order of the list decides which hop of a cycle is its return.
        agents = list(workflow.agents)
        agents.insert([*(each.id for each in agents), None].index(self.before or None), agent)
        return _with_team(workflow, agents, (*workflow.hops, *hops))


class RemoveAgent(Document):
    """Those who waited for it then wait for those that it waited for."""

    edit: Literal["remove_agent"]
    agent: str

    def apply(self, workflow: Workflow) -> Workflow:
        gone = agent_in(workflow, self.agent)
        forward = [(hop.source, hop.target) for hop in workflow.forward_hops()]
        hops = {(hop.source, hop.target): hop for hop in workflow.hops}
        for source in (source for source, target in forward if target == gone.id):
            for target in (target for source, target in forward if source == gone.id):
                hops.setdefault((source, target), _hop(source, target))
        ids = [agent.id for agent in workflow.agents if agent is not gone]
        agents = [among(agent, ids) for agent in workflow.agents if agent is not gone]
        return _with_team(workflow, agents, [hops[ends] for ends in hops if gone.id not in ends])


class AddHop(Document):
    edit: Literal["add_hop", "add_return"]
    hop: str
    """source -> target."""
    when: Schema | None = None
    times: int = 1

    def apply(self, workflow: Workflow) -> Workflow:
        hop = _hop(*_ends(workflow, self.hop), when=self.when, times=self.times)
        return workflow.model_copy(update={"hops": (*workflow.hops, hop)})


class RemoveHop(Document):
    edit: Literal["remove_hop"]
    hop: str

    def apply(self, workflow: Workflow) -> Workflow:
        ends = _ends(workflow, self.hop)
        hops = [hop for hop in workflow.hops if (hop.source, hop.target) != ends]
        if len(hops) == len(workflow.hops):
            raise UnusableAnswerError(f"remove_hop: there is no hop {self.hop}")
        return _with_team(workflow, workflow.agents, hops)


class MoveHop(Document):
    """A return that is still one keeps its `when` and `times`."""

    edit: Literal["move_hop"]
    hop: str
    to: str

    def apply(self, workflow: Workflow) -> Workflow:
        ends = _ends(workflow, self.hop)
        without = RemoveHop(edit="remove_hop", hop=self.hop).apply(workflow)
        moved = AddHop(edit="add_hop", hop=self.to).apply(without)
        if moved.hops[-1] not in moved.returns():
            return moved
        old = next(hop for hop in workflow.hops if (hop.source, hop.target) == ends)
        return AddHop(edit="add_return", hop=self.to, when=old.when, times=old.times).apply(without)


def among(agent: Agent, ids: Sequence[str]) -> Agent:
    """`agent` in a team that has only these."""
    sees = tuple(name for name in agent.sees if name in ids)
    return agent.model_copy(update={"sees": sees, "picks": agent.picks and bool(sees)})


def agent_in(workflow: Workflow, name: str) -> Agent:
    if agent := workflow.agent(name):
        return agent
    ids = ", ".join(agent.id for agent in workflow.agents)
    raise UnusableAnswerError(f"there is no agent {name!r}; the agents are {ids}")


def _hop(source: str, target: str, **condition: object) -> Hop:
    return Hop.model_validate({"from": source, "to": target, **condition})


def _ends(workflow: Workflow, hop: str) -> tuple[str, str]:
    source, _, target = hop.partition(ARROW.strip())
    return agent_in(workflow, source.strip()).id, agent_in(workflow, target.strip()).id


def _with_team(workflow: Workflow, agents: Sequence[Agent], hops: Sequence[Hop]) -> Workflow:
    """A return goes with the cycle that it closed: left alone, it would reverse the order."""
    old = workflow.returns()
    onward = [hop for hop in hops if hop not in old]
    kept = [hop for hop in hops if hop not in old or leads(onward, hop.target, hop.source)]
    return workflow.model_copy(update={"agents": tuple(agents), "hops": tuple(kept)})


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
