"""The pairs of one round: those whose verdicts should do most to settle who is above the cut.

A pair is worth the variance that its verdict would take from its two players, each weighed by how
likely that player is to be on the wrong side of the cut. See `strengths` on the arithmetic.
"""

import heapq
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from math import sqrt

from massloop.method.arithmetic import exp, logistic
from massloop.method.selection.strengths import Fit, Game

FOCUS = 3
"""How much narrower than a player's variance its weight is. At 1, verdicts go to players that the
budget is too small to move across the cut."""
_FLATTENING = 0.39
"""About pi/8: how the variance of a gap draws the chance of a win towards a half."""


def choose_pairs(
    fit: Fit, games: Sequence[Game], keep: int, size: int, both_orders: bool
) -> list[tuple[int, int]]:
    """Up to `size` pairs, each as A and B, of players of whom more than `keep` are in the fit.

    None is shown twice in one order: a judge that is asked the same again says much the same.
    """
    outlook = _Outlook(fit, keep)
    shown = _Shown(both_orders)
    for a, b, _ in games:
        shown.add(a, b)
    players = range(len(fit.strengths))
    queue = [(-outlook.worth(a, b), a, b) for a, b in combinations(players, 2)]
    heapq.heapify(queue)
    pairs: list[tuple[int, int]] = []
    while queue and len(pairs) < size:
        loss, a, b = queue[0]
        # A pair loses worth as its players are given others, so only the best needs a new look.
        if (pair := shown.next_order(a, b)) is None:
            heapq.heappop(queue)
        elif (now := -outlook.worth(a, b)) > loss:
            heapq.heapreplace(queue, (now, a, b))
        else:
            pairs.append(pair)
            shown.add(*pair)
            outlook.expect(a, b)
    return pairs


class _Outlook:
    """What will still be in doubt once the verdicts chosen so far are in."""

    def __init__(self, fit: Fit, keep: int) -> None:
        self._fit = fit
        self._left = [1.0] * len(fit.strengths)
        self._information: dict[tuple[int, int], float] = {}
        order = sorted(fit.strengths, reverse=True)
        cut = (order[keep - 1] + order[keep]) / 2
        self._stakes = []
        for player, strength in enumerate(fit.strengths):
            variance, gap = fit.covariance[player][player], strength - cut
            self._stakes.append(exp(-FOCUS * gap * gap / (2 * variance)) / sqrt(variance))

    def worth(self, a: int, b: int) -> float:
        of_a, of_b, gain = self._doubts(a, b)
        return gain * (self._stakes[a] * of_a * of_a + self._stakes[b] * of_b * of_b)

    def expect(self, a: int, b: int) -> None:
        of_a, of_b, gain = self._doubts(a, b)
        self._left[a] *= 1 - gain * of_a
        self._left[b] *= 1 - gain * of_b

    def _doubts(self, a: int, b: int) -> tuple[float, float, float]:
        """Each one's part of the variance of their gap, and a verdict's gain, as in Kalman's."""
        strengths, covariance = self._fit.strengths, self._fit.covariance
        of_a = max(covariance[a][a] - covariance[a][b], 0.0)
        of_b = max(covariance[b][b] - covariance[a][b], 0.0)
        if (information := self._information.get((a, b))) is None:
            spread = sqrt(1 + _FLATTENING * (of_a + of_b))
            chance = logistic((strengths[a] - strengths[b]) / spread)
            information = self._information[a, b] = chance * (1 - chance)
        of_a, of_b = of_a * self._left[a], of_b * self._left[b]
        return of_a, of_b, information / (1 + information * (of_a + of_b))


class _Shown:
    """The orders that the judge has seen, or will see in this round."""

    def __init__(self, both_orders: bool) -> None:
        self._both_orders = both_orders
        self._orders: set[tuple[int, int]] = set()
        self._leads = Counter[int]()

    def add(self, a: int, b: int) -> None:
        self._orders |= {(a, b), (b, a)} if self._both_orders else {(a, b)}
        self._leads[a] += 1
        self._leads[b] -= 1

    def next_order(self, a: int, b: int) -> tuple[int, int] | None:
        """Whoever has been A less often goes first, so that the bias favours nobody."""
        if self._leads[a] > self._leads[b]:
            a, b = b, a
        if (a, b) not in self._orders:
            return a, b
        return None if (b, a) in self._orders else (b, a)
