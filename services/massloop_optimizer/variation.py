"""A race's proposal: one change to a workflow. Only a new instruction takes a model call."""

import asyncio
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from pydantic import ValidationError

from massloop.adapters.models.structured import UnusableAnswerError
from massloop.domain.blocks import PREDICTOR
from massloop.domain.conversation import Trajectory
from massloop.domain.documents import clip
from massloop.domain.records import Episode, Examples, Grade
from massloop.domain.task import Task
from massloop.domain.workflow import Agent, Exemplar, Workflow
from massloop.v1 import work_pb2 as work
from massloop_optimizer.blocks import BlockAgents, Wording, agent_for, compile_design, name_of
from massloop_optimizer.exemplars import draw, pool_for, room_for_exemplars, successes
from massloop_optimizer.forms import explained
from massloop_optimizer.history import faults_of, read_history, unless_erased
from massloop_optimizer.rewording import InstructionWriter, Mistake, Rewording

_VIEW_ROLES = {
    "forward": "Scores each answer after the input",
    "reverse": "Scores the input after each answer",
}


class Varying(InstructionWriter):
    @property
    def variation(self) -> work.Variation:
        return self.job.work.proposal.variation

    async def workflow(self) -> Workflow:
        """Raises UnusableAnswerError."""
        store, digest = self.job.artifacts, self.job.work.proposal.incumbent
        parent = await asyncio.to_thread(store.get_document, digest, Workflow)
        if any(each.view for each in parent.agents):  # It has no prompt to vary.
            plain = BlockAgents.of({}, text=True)
            parent = compile_design(work.Design(), plain, self.job.settings.episode)
        agent, rivals = self._answering(parent), await asyncio.to_thread(self._rivals)
        try:
            if self.variation.kind == work.VARIATION_KIND_VIEWS:
                return self._views(parent)
            if self.variation.kind == work.VARIATION_KIND_VOTE:
                return self._vote(parent, [agent, *rivals])
            if self.variation.kind != work.VARIATION_KIND_REWORD:
                wording = await asyncio.to_thread(self._wording, agent, rivals)
                return _reworded(parent, agent, wording)
            agent = self._in_turn(parent, agent)
            instruction = await self.write(await asyncio.to_thread(self._rewording, agent, rivals))
            return _reworded(parent, agent, replace(Wording.of(agent), instruction=instruction))
        except ValidationError as error:
            raise UnusableAnswerError(f"that is no workflow: {explained(error)}") from None

    def _rivals(self) -> list[Agent]:
        others = [unless_erased(self.job.artifacts, one, Workflow) for one in self.variation.others]
        if not all(others) and self.variation.kind != work.VARIATION_KIND_REWORD:
            raise UnusableAnswerError("a workflow that it was to be combined with was erased")
        return [self._answering(other) for other in others if other]

    def _answering(self, workflow: Workflow) -> Agent:
        agent = agent_for(PREDICTOR, workflow, self.job.task.text is not None)
        assert agent is not None
        return agent

    def _in_turn(self, workflow: Workflow, answering: Agent) -> Agent:
        agents = (each for each in (answering, *workflow.agents) if not each.picks)
        distinct = list({workflow.copies_of(each)[0].id: each for each in agents}.values())
        return distinct[self.variation.turn % len(distinct)] if distinct else answering

    def _wording(self, agent: Agent, rivals: Sequence[Agent]) -> Wording:
        now, count = Wording.of(agent), self.variation.count
        room, seed = room_for_exemplars(self.job.settings), self.job.work.seed
        match self.variation.kind:
            case work.VARIATION_KIND_TAKE_INSTRUCTION:
                return replace(now, instruction=rivals[0].instruction)
            case work.VARIATION_KIND_TAKE_EXEMPLARS:
                return replace(Wording.of(rivals[0]), instruction=now.instruction)
            case work.VARIATION_KIND_NEAREST_EXEMPLARS:
                pool = pool_for(self._labelled(), room // count)
                return Wording(now.instruction, pool, count) if pool else now
            case work.VARIATION_KIND_LABELLED_EXEMPLARS:
                found, missed = self._labelled(), {one.task_id for one in self.variation.failures}
                random.Random(seed).shuffle(found)
                found.sort(key=lambda exemplar: exemplar.not_for not in missed)
                # A few more than are needed, since no two may have one reply.
                found = found[: 4 * count]
            case _:
                found = self._own(agent)
        drawn = draw(found, (), count, room, seed)
        return Wording(now.instruction, drawn) if drawn else now

    def _labelled(self) -> list[Exemplar]:
        examples = unless_erased(self.job.artifacts, self.variation.examples, Examples)
        found = []
        for row in examples.rows if examples else ():
            with suppress(ValidationError):  # It is too long for an exemplar.
                found.append(Exemplar(prompt=row.input, reply=row.answer, not_for=row.task_id))
        return found

    def _own(self, agent: Agent) -> list[Exemplar]:
        store = self.job.artifacts
        trajectories = (
            unless_erased(store, each, Trajectory) for each in self.variation.trajectories
        )
        return [
            exemplar.model_copy(update={"not_for": trajectory.task_id})
            for trajectory in filter(None, trajectories)
            for name, exemplar in successes(trajectory)
            if name == agent.id
        ]

    def _rewording(self, agent: Agent, rivals: Sequence[Agent]) -> Rewording:
        store, mistakes = self.job.artifacts, []
        samples = []
        for failure in self.variation.failures:
            task = unless_erased(store, failure.task, Task)
            episode = unless_erased(store, failure.episode, Episode)
            grade = unless_erased(store, failure.grade, Grade)
            faults = faults_of(episode) if episode else []
            if task and (grade or faults):
                calls = self._calls(episode) if episode and self.job.settings.agent else ""
                mistakes.append(Mistake(task, grade or Grade(task=failure.task), faults, calls))
            elif task:
                samples.append(task)
        # Of the trials, those that differ only in this instruction say most about it.
        tried = [
            (earlier.instruction, replace(trial, grade=None))
            for trial in read_history(store, self.job.work.proposal.history)
            if trial.workflow and (earlier := trial.workflow.agent(agent.id))
            if (earlier.nearest, earlier.exemplars) == (agent.nearest, agent.exemplars)
        ]
        others = [rival.instruction for rival in rivals if rival.instruction != agent.instruction]
        return Rewording(f"{agent.role}.", agent, self.job.task, samples, tried, mistakes, others)

    def _calls(self, episode: Episode) -> str:
        trajectory = unless_erased(self.job.artifacts, episode.trajectory, Trajectory)
        parts = trajectory.conversations if trajectory else ()
        made = (turn.message for part in parts for turn in part.turns if turn.sample)
        return "; ".join(f"{c.name} {clip(c.arguments, 200)}" for m in made for c in m.tool_calls)

    def _views(self, parent: Workflow) -> Workflow:
        task = self.job.task
        bias = dict(zip(task.text.choices if task.text else (), self.variation.bias, strict=False))
        agents = [
            {"id": view, "role": _VIEW_ROLES[view], "instruction": task.instruction, "view": view}
            | ({"bias": bias} if view == "forward" else {})
            for view in self.variation.views
        ]
        hops = [{"from": a, "to": b} for a, b in pairwise(self.variation.views)]
        return Workflow.model_validate({"reading": parent.reading, "agents": agents, "hops": hops})

    def _vote(self, parent: Workflow, voters: Sequence[Agent]) -> Workflow:
        members = BlockAgents.of({PREDICTOR: parent}, self.job.task.text is not None)
        design = work.Design(aggregate=len(voters))
        team = compile_design(design, members, self.job.settings.episode)
        wordings = map(Wording.of, voters)
        agents = [
            agent.model_copy(update=vars(next(wordings)))
            if name_of(agent.id) == PREDICTOR
            else agent
            for agent in team.agents
        ]
        return team.model_copy(update={"agents": tuple(agents)})


def _reworded(workflow: Workflow, agent: Agent, wording: Wording) -> Workflow:
    changed = {each.id for each in workflow.copies_of(agent)}
    agents = [
        Agent.model_validate(dict(each) | vars(wording)) if each.id in changed else each
        for each in workflow.agents
    ]
    return workflow.model_copy(update={"agents": tuple(agents)})
