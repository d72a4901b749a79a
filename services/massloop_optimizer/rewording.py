"""Having the model write one agent's instruction anew."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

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
from massloop.domain.documents import JsonObject, derive_seed
from massloop.domain.records import Grade, Proposal
from massloop.domain.settings import Settings
from massloop.domain.task import Task
from massloop.domain.text_prompts import own_text, shared_prompt
from massloop.domain.workflow import Agent
from massloop_optimizer.history import Trial
from massloop_optimizer.parts import FRAME_TOKENS, ROOMY_TOKENS, Parts
from massloop_optimizer.prompt import MIN_ROOM, TEMPLATES, with_rubric, with_tools
from massloop_optimizer.repeats import MAX_ASKS

MIN_INSTRUCTION_CHARS = 20
MAX_INSTRUCTION_CHARS = 4_000
MAX_SCORED = 8


@dataclass(frozen=True)
class Mistake:
    task: Task
    grade: Grade
    faults: Sequence[str]
    calls: str = ""
    """What an outside agent did with its tools."""


@dataclass(frozen=True)
class Rewording:
    part: str
    """What the agent is for."""
    agent: Agent
    task: Task
    """Any of those that share the workflow."""
    samples: Sequence[Task]
    tried: Sequence[tuple[str, Trial]]
    """Its earlier instructions."""
    mistakes: Sequence[Mistake] = ()
    rivals: Sequence[str] = ()
    """Instructions that get some tasks right which this one does not."""

    def prompt(self, settings: Settings, roomy: bool, room: int) -> tuple[str, str]:
        tools = settings.own_tools and self.agent.tools != () and not self.agent.picks
        system = TEMPLATES.get_template("rewording_system.j2").render(
            part=self.part,
            text=self.task.text and not tools,
            outside=settings.agent,
            mistakes=self.mistakes,
        )
        system = with_rubric(system, settings, room)
        system = with_tools(system, settings, room) if tools else system
        room = max(room - len(system), MIN_ROOM)
        # Worst first, so that the best is nearest to the answer.
        scored = sorted(
            ((text, trial) for text, trial in self.tried if trial.score is not None),
            key=lambda pair: pair[1].score or 0,
        )
        best = dict(scored)
        scored = [(text, trial) for text, trial in scored if best[text] is trial][-MAX_SCORED:]
        share = room // (3 * max(len(self.samples) + len(self.mistakes), 1))
        user = TEMPLATES.get_template("rewording.j2").render(
            shared=self._shared(roomy),
            shared_room=room // 4,
            tasks=[quote(own_text(task), share) for task in self.samples],
            mistakes=[(quote(own_text(one.task), share // 2), one) for one in self.mistakes],
            mistake_room=share // 4,
            contract=self.agent.contract.model_dump(mode="json", exclude_defaults=True),
            instruction=self.agent.instruction,
            rivals=self.rivals,
            scored=scored,
            part=room // 10,
            each=room // (8 * max(len(scored), 1)),
        )
        return system.strip(), user

    def _shared(self, roomy: bool) -> str:
        if not self.task.text:
            return ""
        # A small model copies the start of a list of choices, which then draws every answer.
        return shared_prompt(self.task) if roomy else self.task.instruction


@dataclass
class InstructionWriter:
    job: Job
    proposal: Proposal = field(default_factory=lambda: Proposal(model="", text=""))
    """What the model has written so far, one answer a line."""

    async def write(self, rewording: Rewording) -> str:
        """Raises UnusableAnswerError. One that was tried before is asked for again."""
        job = self.job
        asker = await Asker.of(job.model("optimizer"), job.settings.search.max_tokens)
        prompt = partial(rewording.prompt, job.settings, asker.max_tokens >= ROOMY_TOKENS)
        copied, written = [rewording.agent.instruction], ""
        known = {*copied, *(instruction for instruction, _ in rewording.tried)}
        for attempt in range(MAX_ASKS):
            seed = derive_seed(job.work.seed, "instruct", rewording.agent.id, attempt)
            reply = await asker.ask(prompt, partial(_schema, asker.max_tokens, copied), seed)
            said = "\n".join(filter(None, (self.proposal.text, reply.message.content)))
            self.proposal = Proposal(model=reply.model, text=said)
            answer = parse_answer(reply).get("instruction")
            written = answer.strip() if isinstance(answer, str) else ""
            if written and written not in known:
                break
            copied.append(written)
        if not written:
            raise UnusableAnswerError("the answer has no instruction; write one")
        return written


def _schema(max_tokens: int, unlike: list[str]) -> JsonObject:
    parts = Parts(max_tokens - FRAME_TOKENS, roomy=max_tokens >= ROOMY_TOKENS, may_run=False)
    longest = min(chars_in(parts.tokens), MAX_INSTRUCTION_CHARS)
    shortest = max(min(MIN_INSTRUCTION_CHARS, longest), parts.least(longest, unlike))
    return record(instruction=text(longest, shortest))
