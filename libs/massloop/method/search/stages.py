"""Where a staged search stands, and which workflows it tries next."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from massloop.domain.blocks import PREDICTOR, team_size
from massloop.domain.documents import derive_seed
from massloop.domain.settings import Block
from massloop.method.search import topologies
from massloop.method.search.scoring import scoring_tasks
from massloop.method.search.topologies import Sizes, design_of
from massloop.method.task_cycle import TaskCycle
from massloop.v1.work_pb2 import Design

Step = Literal["first", "predictor", "forms", "blocks", "topology", "workflow", "over"]
TEAM = "team"
"""The line of the whole workflow. The other lines are named for the predictor and the blocks."""
_SHOWN_TASKS = 3


class Entry(BaseModel):
    """A workflow that has been scored."""

    workflow: str
    sizes: Sizes
    score: float
    episode: str
    trajectories: list[str]
    """Of its best episodes that are fit to learn from."""
    proposal: str
    cleared: bool
    rejected: bool = False


class Stand(BaseModel):
    step: Step = "first"
    tuned: int = 0
    """Prompts tried for each line in this step."""
    baseline: str = ""
    """The first predictor, which the judge sets every other workflow against."""
    incumbent: Entry | None = None
    best: dict[str, Entry] = {}
    """By line."""
    blocks: list[Block] = []
    teams: list[Sizes] = []

    @property
    def whole(self) -> bool:
        return self.step in ("topology", "workflow")


@dataclass(frozen=True)
class Bid:
    """A workflow to try for the head of a line."""

    line: str
    sizes: Sizes
    design: Design


def bids(cycle: TaskCycle, stand: Stand) -> Iterator[Bid]:
    first = cycle.track.first_workflow
    # The last cycle's winner has prompts for blocks too, which they start from.
    prompts = dict.fromkeys([PREDICTOR, *stand.blocks], first) if first else {}
    prompts |= {line: entry.workflow for line, entry in stand.best.items() if line != TEAM}

    def bid(line: str, sizes: Sizes, sources: dict[str, str]) -> Bid:
        design = design_of(sizes)
        design.prompts.update(
            {name: sources[name] for name in (PREDICTOR, *sizes) if name in sources}
        )
        return Bid(line, sizes, design)

    if stand.step == "first":
        yield bid(PREDICTOR, {}, prompts)
    elif stand.step == "forms":
        yield from (bid(block, topologies.smallest(block), prompts) for block in stand.blocks)
    elif stand.step == "topology":
        yield from (bid(TEAM, sizes, prompts) for sizes in stand.teams)
    else:
        lines = {"predictor": [PREDICTOR], "workflow": [TEAM]}.get(stand.step, stand.blocks)
        last = min(stand.tuned + cycle.search.width, cycle.search.staged.rounds)
        for line in lines:
            entry = stand.best[line]
            if entry.score == 1:  # Only a higher score would replace it.
                continue
            names = [PREDICTOR, *entry.sizes] if line == TEAM else [line]
            for number in range(stand.tuned, last):
                tuned = bid(line, entry.sizes, prompts | dict.fromkeys(names, entry.workflow))
                if _tune(cycle, tuned.design, names, entry, number):
                    yield tuned


def _tune(cycle: TaskCycle, design: Design, names: list[str], entry: Entry, number: int) -> bool:
    """First new exemplars alone; then new instructions, every other one with new exemplars too."""
    settings = cycle.search.staged
    can_draw = bool(settings.exemplars and entry.trajectories)
    design.instruct = can_draw <= number < can_draw + settings.instructions
    if can_draw and not (design.instruct and number % 2):
        design.trajectories.extend(entry.trajectories)
        design.exemplars = settings.exemplars
    design.tune.extend(names)
    design.tasks.extend(task.task for task in scoring_tasks(cycle)[:_SHOWN_TASKS])
    return design.instruct or bool(design.trajectories)


def advance(cycle: TaskCycle, stand: Stand) -> None:
    """On to the next round that has anything to try."""
    settings = cycle.search.staged
    stand.tuned += cycle.search.width
    if stand.step in ("predictor", "blocks", "workflow") and stand.tuned < settings.rounds:
        return
    stand.tuned = 0
    if stand.step == "first":
        stand.blocks = _usable(cycle)
    elif stand.step == "forms":
        stand.blocks = [block for block in stand.blocks if block in stand.best]
    due: dict[Step, object] = {
        "first": False,
        "predictor": settings.rounds,
        "forms": stand.blocks,
        "blocks": stand.blocks and settings.rounds,
        "topology": True,
        "workflow": settings.rounds,
        "over": True,
    }
    steps = list(due)
    stand.step = next(step for step in steps[steps.index(stand.step) + 1 :] if due[step])
    if stand.step == "topology":
        stand.teams = _teams(cycle, stand)


def _usable(cycle: TaskCycle) -> list[Block]:
    return [
        block
        for block in dict.fromkeys(cycle.search.staged.blocks)
        if team_size(design_of(topologies.smallest(block))) <= cycle.search.max_agents
        and (block != "execute" or "run" in cycle.settings.episode.tools)
    ]


def _teams(cycle: TaskCycle, stand: Stand) -> list[Sizes]:
    settings, alone = cycle.search.staged, stand.best[PREDICTOR].score
    influences = {b: topologies.influence(stand.best[b].score, alone) for b in stand.blocks}
    return topologies.sample(
        topologies.chances(influences, settings.temperature),
        settings.topologies,
        cycle.search.max_agents,
        derive_seed(cycle.settings.seed, cycle.id("topology")),
    )
