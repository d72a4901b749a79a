"""A staged search's proposal: a design, with new exemplars or instructions where it asks."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from pydantic import ValidationError

from massloop.adapters.job import Job
from massloop.adapters.models.structured import (
    Asker,
    UnusableAnswerError,
    chars_in,
    parse_answer,
    quote,
    record,
    text,
)
from massloop.domain.blocks import PREDICTOR, team_size
from massloop.domain.conversation import Trajectory
from massloop.domain.documents import JsonObject, derive_seed
from massloop.domain.records import Proposal
from massloop.domain.task import Task
from massloop.domain.text_prompts import shared_prompt
from massloop.domain.workflow import MAX_EXEMPLARS, Agent, Exemplar, Workflow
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
from massloop_optimizer.history import Trial, read_history, unless_erased
from massloop_optimizer.parts import FRAME_TOKENS, ROOMY_TOKENS, Parts
from massloop_optimizer.prompt import MIN_ROOM, TEMPLATES
from massloop_optimizer.repeats import MAX_ASKS

MIN_INSTRUCTION_CHARS = 20
MAX_INSTRUCTION_CHARS = 4_000
MAX_SCORED = 8


@dataclass(frozen=True)
class Rewording:
    name: str
    instruction: str
    agent: Agent
    tasks: Sequence[Task]
    trials: Sequence[Trial]
    text: bool
    roomy: bool

    @property
    def known(self) -> set[str]:
        return {self.instruction, *(instruction for instruction, _ in self._tried())}

    def prompt(self, room: int) -> tuple[str, str]:
        system = TEMPLATES.get_template("rewording_system.j2").render(
            part=plain_instruction(self.name, self.text), text=self.text
        )
        room = max(room - len(system), MIN_ROOM)
        # Worst first, so that the best is nearest to the answer.
        scored = sorted(
            ((text, trial) for text, trial in self._tried() if trial.score is not None),
            key=lambda pair: pair[1].score or 0,
        )
        best = dict(scored)
        scored = [(text, trial) for text, trial in scored if best[text] is trial][-MAX_SCORED:]
        each = room // (8 * max(len(scored), 1))
        user = TEMPLATES.get_template("rewording.j2").render(
            shared=self._shared(),
            shared_room=room // 4,
            tasks=[
                quote(
                    task.text.input if task.text else task.instruction,
                    room // (3 * len(self.tasks)),
                )
                for task in self.tasks
            ],
            contract=self.agent.contract.model_dump(mode="json", exclude_defaults=True),
            instruction=self.instruction,
            scored=scored,
            part=room // 10,
            each=each,
        )
        return system.strip(), user

    def _shared(self) -> str:
        if not (self.text and self.tasks):
            return ""
        # A small model copies the start of a list of choices, which then draws every answer.
        return shared_prompt(self.tasks[0]) if self.roomy else self.tasks[0].instruction

    def _tried(self) -> Iterator[tuple[str, Trial]]:
        for trial in self.trials:
            if trial.workflow:
                members = BlockAgents.of({self.name: trial.workflow}, self.text)
                if self.name in (*members.blocks, PREDICTOR):
                    yield members.wording(self.name).instruction, trial


@dataclass
class Tuning:
    job: Job
    proposal: Proposal = field(default_factory=lambda: Proposal(model="", text=""))
    """What the model has written so far, one answer a line."""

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
                wording = replace(wording, exemplars=exemplars)
            if design.instruct:
                wording = replace(wording, instruction=await self._instruction(name, members))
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

    async def _instruction(self, name: str, members: BlockAgents) -> str:
        job = self.job
        asker = await Asker.of(job.model("optimizer"), job.settings.search.max_tokens)
        roomy = asker.max_tokens >= ROOMY_TOKENS
        rewording = await asyncio.to_thread(self._rewording, name, members, roomy)
        copied, written = [rewording.instruction], ""
        for attempt in range(MAX_ASKS):
            seed = derive_seed(job.work.seed, "instruct", name, attempt)
            schema = partial(_schema, asker.max_tokens, copied)
            reply = await asker.ask(rewording.prompt, schema, seed)
            said = "\n".join(filter(None, (self.proposal.text, reply.message.content)))
            self.proposal = Proposal(model=reply.model, text=said)
            answer = parse_answer(reply).get("instruction")
            written = answer.strip() if isinstance(answer, str) else ""
            if written and written not in rewording.known:
                break
            copied.append(written)
        if not written:
            raise UnusableAnswerError("the answer has no instruction; write one")
        return written

    def _rewording(self, name: str, members: BlockAgents, roomy: bool) -> Rewording:
        store, settings = self.job.artifacts, self.job.settings.episode
        team = [agent.id for agent in self._compiled(members).agents]
        # The score of another team says little about this instruction.
        trials = [
            trial
            for trial in read_history(store, self.job.work.proposal.history)
            if trial.workflow and [agent.id for agent in trial.workflow.agents] == team
        ]
        return Rewording(
            name,
            members.wording(name).instruction,
            members.agent(name, settings) if name != PREDICTOR else members.predictor,
            [store.get_document(digest, Task) for digest in self.design.tasks],
            trials,
            self.is_text,
            roomy,
        )


def _schema(max_tokens: int, unlike: list[str]) -> JsonObject:
    parts = Parts(max_tokens - FRAME_TOKENS, roomy=max_tokens >= ROOMY_TOKENS, may_run=False)
    longest = min(chars_in(parts.tokens), MAX_INSTRUCTION_CHARS)
    shortest = max(min(MIN_INSTRUCTION_CHARS, longest), parts.least(longest, unlike))
    return record(instruction=text(longest, shortest))
