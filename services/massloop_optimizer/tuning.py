"""A staged search's proposal: a design, with new exemplars or instructions where it asks."""

import asyncio
from dataclasses import replace

from pydantic import ValidationError

from massloop.adapters.models.structured import (
    UnusableAnswerError,
)
from massloop.domain.blocks import PREDICTOR, team_size
from massloop.domain.conversation import Trajectory
from massloop.domain.documents import derive_seed
from massloop.domain.task import Task
from massloop.domain.workflow import MAX_EXEMPLARS, Exemplar, Workflow
from massloop.v1.work_pb2 import Design
from massloop_optimizer.blocks import (
    PARTS,
    BlockAgents,
    agent_for,
    compile_design,
    is_compiled,
    name_of,
    plain_instruction,
)
from massloop_optimizer.exemplars import (
    draw,
    room_for_exemplars,
    successes,
)
from massloop_optimizer.forms import explained
from massloop_optimizer.history import read_history, unless_erased
from massloop_optimizer.rewording import InstructionWriter, Rewording


class Tuning(InstructionWriter):
    @property
    def design(self) -> Design:
        return self.job.work.proposal.design

    @property
    def is_text(self) -> bool:
        return self.job.task.text is not None

    async def workflow(self) -> Workflow:
        """Raises UnusableAnswerError."""
        design, store = self.design, self.job.artifacts
        if unknown := sorted({*design.prompts, *design.tune} - set(PARTS)):
            raise UnusableAnswerError(f"the design names {unknown[0]}, which is no block")
        sources = {
            name: await asyncio.to_thread(store.get_document, digest, Workflow)
            for name, digest in design.prompts.items()
            if digest
        }
        first = sources.get(PREDICTOR)
        is_plain = team_size(design) == 1 and not design.tune
        if self.is_text and is_plain and first and not is_compiled(first):
            # Text tasks are searched in stages by default, and a user's team must still be tried.
            return first
        members = BlockAgents.of(sources, self.is_text)
        # The predictor goes first, since a plain debater starts from its prompts.
        for name in (name for name in PARTS if name in design.tune):
            if name == "aggregate" and self.job.task.text and self.job.task.text.choices:
                continue  # Code counts those votes, so new wording would be scored for nothing.
            wording = members.wording(name)
            if design.trajectories and design.exemplars:
                found = await asyncio.to_thread(self._found, name, sources.get(name))
                count = min(design.exemplars, MAX_EXEMPLARS)
                room = room_for_exemplars(self.job.settings)
                seed = derive_seed(self.job.work.seed, "exemplars", name)
                exemplars = draw(found, wording.exemplars, count, room, seed)
                if exemplars != wording.exemplars:
                    wording = replace(wording, exemplars=exemplars, nearest=None)
            if design.instruct:
                rewording = await asyncio.to_thread(self._rewording, name, members)
                wording = replace(wording, instruction=await self.write(rewording))
            members = members.reworded(name, wording)
        return self._compiled(members)

    def _compiled(self, members: BlockAgents) -> Workflow:
        try:
            return compile_design(self.design, members, self.job.settings.episode)
        except ValidationError as error:
            raise UnusableAnswerError(f"the design is no workflow: {explained(error)}") from None

    def _found(self, name: str, source: Workflow | None) -> list[Exemplar]:
        original = agent_for(name, source, self.is_text) if source else None
        found = []
        for digest in self.design.trajectories:
            if trajectory := unless_erased(self.job.artifacts, digest, Trajectory):
                # On a text task, only the agents that answer can be outvoted.
                answers = name in (PREDICTOR, "debate")
                untrained = not answers if self.is_text else name == "aggregate"
                shown = successes(trajectory, repeated=name != PREDICTOR, untrained=untrained)
                found += [
                    exemplar.model_copy(update={"not_for": trajectory.task_id})
                    for agent, exemplar in shown
                    if name_of(agent) == name or (original and agent == original.id)
                ]
        return found

    def _rewording(self, name: str, members: BlockAgents) -> Rewording:
        store, settings = self.job.artifacts, self.job.settings.episode
        team = [agent.id for agent in self._compiled(members).agents]
        # The score of another team says little about this instruction.
        tried = [
            (earlier.wording(name).instruction, trial)
            for trial in read_history(store, self.job.work.proposal.history)
            if trial.workflow and [agent.id for agent in trial.workflow.agents] == team
            for earlier in [BlockAgents.of({name: trial.workflow}, self.is_text)]
            if name in (*earlier.blocks, PREDICTOR)
        ]
        return Rewording(
            plain_instruction(name, self.is_text),
            members.agent(name, settings) if name != PREDICTOR else members.predictor,
            self.job.task,
            [store.get_document(digest, Task) for digest in self.design.tasks],
            tried,
        )
