"""How far one workflow is ahead of another on the same tasks, once its cost is counted."""

import math
from dataclasses import dataclass

from massloop.method.search.scoring import Scored

DOUBLING = 0.01
"""What a workflow must gain to be worth twice the cost."""
_OUTPUT_WEIGHT = 4
"""An output token costs about this many input tokens."""


@dataclass(frozen=True)
class Margin:
    gain: float
    """The mean difference in score."""
    net: float
    """The same, less the price of costing more."""
    error: float
    """Its standard error."""
    wins: int
    """Tasks on which it is better."""

    @property
    def is_clear(self) -> bool:
        return self.net > 2.5 * self.error

    @property
    def is_ahead(self) -> bool:
        """Most changes do nothing, so a dearer one needs more than the smallest lead."""
        return self.net > (0 if self.net > self.gain else self.error / 2)

    @property
    def is_hopeless(self) -> bool:
        return self.net < -2 * self.error


def margin(ours: Scored, theirs: Scored) -> Margin:
    gains = [
        a.value - b.value
        for a, b in zip(ours.points, theirs.points, strict=True)
        if not (a.rollout.image_error or b.rollout.image_error)
    ] or [0.0]
    count = len(gains)
    gain = math.fsum(gains) / count
    # A little spread is added, so that a few tasks that agree are not taken for certainty.
    spread = math.fsum((each - gain) * (each - gain) for each in gains) + 0.5
    price = DOUBLING * _doublings(_cost(ours), _cost(theirs))
    error = math.sqrt(spread / (count + 1) / count)
    return Margin(round(gain, 6), round(gain - price, 6), error, sum(each > 0 for each in gains))


def _cost(scored: Scored) -> int:
    tokens = (each.rollout.tokens for each in scored.points)
    return sum(read + _OUTPUT_WEIGHT * written for read, written in tokens) or 1


def _doublings(ours: int, theirs: int) -> float:
    """To a quarter, so that a few tokens decide nothing, and every machine agrees."""
    return round(4 * math.log2(ours / theirs)) / 4
