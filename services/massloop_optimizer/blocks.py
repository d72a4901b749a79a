"""Compiling a staged search's design to an ordinary workflow."""

from dataclasses import dataclass, field

from massloop.domain.blocks import chains, debaters
from massloop.domain.settings import EpisodeSettings
from massloop.domain.workflow import MAX_CALLS, Agent, Exemplar, ExemplarCall, Hop, Workflow
from massloop.v1.work_pb2 import Design
from massloop_optimizer.block_agents import PARTS, BlockAgents, name_of


def compile_design(design: Design, members: BlockAgents, settings: EpisodeSettings) -> Workflow:
    """Summaries, then chains that each run and reflect, then a debate, then a vote."""
    team = _Team(members, settings)
    summary: list[str] = []
    for number in range(1, design.summarise + 1):
        label = _label(number, design.summarise)
        summary = [team.add(members.agent("summarise", settings), label, summary, sees=summary)]

    count = chains(design)
    # With no vote to take a branch over, the first chain works where the result must be.
    branches = [f"chain_{n + 1}" if n or design.aggregate > 1 else None for n in range(count)]
    if members.text and not (settings.tools or members.predictor.needs_workspace):
        branches = [None] * count
    made = [
        team.chain(design, _label(number, count), summary, branch)
        for number, branch in enumerate(branches, 1)
    ]
    answers, ends = [first for first, _ in made], [last for _, last in made]

    for turn, speakers in enumerate(debaters(design), 1):
        answers = ends = [
            team.add(
                members.agent("debate", settings),
                _label(turn, design.debate) + _label(number, speakers),
                ends,
                sees=answers,
                branch=branch,
                answers=members.text,
            )
            for number, branch in enumerate(branches[:speakers], 1)
        ]
    if design.aggregate > 1:
        team.add(members.agent("aggregate", settings), "", ends, sees=answers, picks=True)
    return team.workflow()


def _label(number: int, of: int) -> str:
    return f"_{number}" if of > 1 else ""


@dataclass
class _Team:
    members: BlockAgents
    settings: EpisodeSettings
    agents: list[Agent] = field(default_factory=list)
    hops: list[Hop] = field(default_factory=list)

    def add(self, agent: Agent, label: str, after: list[str], **fields: object) -> str:
        name = agent.id + label
        self.agents.append(Agent.model_validate({**dict(agent), "id": name, **fields}))
        self.hops += [Hop.model_validate({"from": source, "to": name}) for source in after]
        return name

    def chain(
        self, design: Design, label: str, after: list[str], branch: str | None
    ) -> tuple[str, str]:
        """A predictor and those who send its work back. Gives the first and the last of them."""
        predictor, command = self.members.predictor, None
        if design.execute:
            predictor, command = self.members.with_code()
        critics = [("execute", 1, command)] if design.execute else []
        critics += [("reflect", design.reflect, None)] if design.reflect else []
        # None of these has spoken on the first pass, so they are shown only on a return.
        again = [predictor.id, *(PARTS[name].id for name, _, _ in critics)] if critics else []
        sees = [*after, *(name + label for name in again)]
        # Debaters weigh answers, so on a text task these must have the form of one.
        is_followed = self.members.text and bool(design.debate)
        first = last = self.add(
            predictor, label, after, sees=sees, branch=branch, answers=is_followed
        )
        for name, times, runs in critics:
            critic = self.members.agent(name, self.settings)
            last = self.add(critic, label, [last], sees=[first], branch=branch, runs=runs)
            when = {"properties": {"approved": {"const": False}}}
            self.hops.append(
                Hop.model_validate({"from": last, "to": first, "when": when, "times": times})
            )
        return first, last

    def workflow(self) -> Workflow:
        return Workflow(
            reading=self.members.reading,
            agents=tuple(self.agents),
            hops=tuple(self.hops),
            orchestrator_exemplars=tuple(map(self._for_all, self.members.delegating)),
        )

    def _for_all(self, exemplar: Exemplar) -> Exemplar:
        """An example of delegating to the predictor, made one of delegating to this team."""
        own, *rest = exemplar.calls
        calls = []
        for agent in self.agents[: MAX_CALLS - len(rest)]:
            part = PARTS.get(name_of(agent.id))
            given = part.assignment if part and part.assignment else own.arguments.get("assignment")
            arguments = {"agent": agent.id, "assignment": given}
            calls.append(ExemplarCall(tool="delegate", arguments=arguments, result=own.result))
        return exemplar.model_copy(update={"calls": (*calls, *rest)})
