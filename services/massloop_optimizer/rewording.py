"""The prompt that asks for a block's new instruction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from massloop.adapters.models.structured import quote
from massloop.domain.blocks import PREDICTOR
from massloop.domain.task import Task
from massloop.domain.text_prompts import shared_prompt
from massloop.domain.workflow import Agent
from massloop_optimizer.block_agents import BlockAgents, plain_instruction
from massloop_optimizer.history import Trial
from massloop_optimizer.prompt import MIN_ROOM, TEMPLATES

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
