"""Typed edits of a team's agents and hops."""

from collections.abc import Sequence
from itertools import count
from typing import Literal

from massloop.adapters.models.structured import UnusableAnswerError
from massloop.domain.contract import Contract, Name, Text, WorkspacePath
from massloop.domain.documents import Document
from massloop.domain.schemas import Schema
from massloop.domain.workflow import ORCHESTRATOR, Agent, Hop, Workflow, leads

ARROW = " -> "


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
