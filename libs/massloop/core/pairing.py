"""The pairs of one round: those whose verdicts should do most to settle who is above the cut."""

from collections.abc import Collection
from itertools import combinations
from math import sqrt

from massloop.core.arithmetic import exp, logistic
from massloop.core.strengths import Fit


def choose_pairs(
    fit: Fit, keep: int, size: int, closed: Collection[tuple[int, int]]
) -> list[tuple[int, int]]:
    """Up to `size` pairs, each as A and B, and none that is `closed` in that order."""
    strengths, covariance = fit.strengths, fit.covariance
    order = sorted(strengths, reverse=True)
    cut = (order[keep - 1] + order[keep]) / 2
    stakes = []
    for player, strength in enumerate(strengths):
        variance, gap = covariance[player][player], strength - cut
        stakes.append(exp(-gap * gap / (2 * variance)) / sqrt(variance))
    worth = {}
    for a, b in combinations(range(len(strengths)), 2):
        if (a, b) in closed and (b, a) in closed:
            continue
        own_a, own_b = covariance[a][a] - covariance[a][b], covariance[b][b] - covariance[a][b]
        spread = own_a + own_b
        chance = logistic((strengths[a] - strengths[b]) / sqrt(1 + 0.39 * spread))
        information = chance * (1 - chance)
        gain = stakes[a] * own_a * own_a + stakes[b] * own_b * own_b
        worth[a, b] = gain * information / (1 + information * spread)
    pairs: list[tuple[int, int]] = []
    busy: set[int] = set()
    for a, b in sorted(worth, key=lambda pair: -worth[pair]):
        if len(pairs) < size and not busy & {a, b}:
            busy |= {a, b}
            pairs.append((b, a) if (a, b) in closed else (a, b))
    return pairs
