"""Staged search's teams: each block's smallest form, and those sampled by the blocks' influence."""

import math
from collections.abc import Iterator, Mapping

from massloop.domain.blocks import team_size
from massloop.domain.documents import derive_seed
from massloop.domain.settings import BLOCKS, Block
from massloop.method.arithmetic import exp
from massloop.v1.work_pb2 import Design

Sizes = dict[Block, int]

_SIZES: dict[Block, tuple[int, ...]] = {
    "summarise": (1, 2, 3, 4),
    "reflect": (1, 2, 3, 4),
    "debate": (1, 2, 3, 4),
    "aggregate": (3, 5, 7, 9),
    "execute": (1,),
}
_DRAWS = 100
"""For each team that is wanted. Most draws repeat one when few blocks have influence."""


def smallest(block: Block) -> Sizes:
    return {block: _SIZES[block][0]}


def design_of(sizes: Sizes) -> Design:
    summarise, reflect, debate, aggregate, execute = (sizes.get(block, 0) for block in BLOCKS)
    return Design(
        summarise=summarise,
        reflect=reflect,
        debate=debate,
        aggregate=aggregate,
        execute=bool(execute),
    )


def influence(score: float, predictor: float) -> float:
    """A block's score over the predictor's, which counts as at least 0.05."""
    return round(score / max(predictor, 0.05), 6)


def chances(influences: Mapping[Block, float], temperature: float) -> dict[Block, float]:
    top = max(influences.values(), default=0)
    weights = {block: exp((value - top) / temperature) for block, value in influences.items()}
    return {block: weight / math.fsum(weights.values()) for block, weight in weights.items()}


def sample(kept: Mapping[Block, float], most: int, max_agents: int, seed: int) -> list[Sizes]:
    """Up to `most` different teams. `kept` is each block's chance of being in one."""
    teams: list[Sizes] = []
    for sizes in _draws(kept, most * _DRAWS, seed):
        if sizes and sizes not in teams and team_size(design_of(sizes)) <= max_agents:
            teams.append(sizes)
        if len(teams) == most:
            break
    return teams


def _draws(kept: Mapping[Block, float], count: int, seed: int) -> Iterator[Sizes]:
    for draw in range(count):
        yield {
            block: _SIZES[block][derive_seed(seed, draw, block, "size") % len(_SIZES[block])]
            for block, chance in kept.items()
            if derive_seed(seed, draw, block) < chance * 2**31
        }
