"""Bradley-Terry strengths with a normal prior, a term for position bias, and their covariance.

Only exactly rounded operations are used, so every CPU and every Python gives the same bits. That
rules out `sum`, whose rounding changed in Python 3.12, and `**`, which calls the platform's `pow`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum, sqrt
from operator import mul
from typing import NamedTuple

from massloop.core.arithmetic import logistic

STRENGTH_VARIANCE = 4.0
BIAS_VARIANCE = 1.0
"""Those of the priors, in squared logits. Both have a mean of zero."""
_MAX_SWEEPS = 300
_SETTLED = 1e-8

Matrix = list[list[float]]


class Game(NamedTuple):
    a: int
    b: int
    share: float
    """How much of the win is A's."""


@dataclass(frozen=True)
class Fit:
    strengths: list[float]
    """The most probable ones, in logits. Their mean is zero."""
    covariance: Matrix
    """Of the strengths less their mean, by Laplace's approximation."""
    bias: float
    """What being shown first is worth, in logits."""


def fit_strengths(count: int, games: Sequence[Game], biased: bool) -> Fit:
    """The players are numbered from 0. Unless `biased`, the bias is held at zero."""
    strengths, bias = _most_probable(count, games, biased)
    # The bias has the last row. Left apart from the others, it does not touch their covariance.
    precision = [[0.0] * (count + 1) for _ in range(count + 1)]
    for player, row in enumerate(precision):
        row[player] = 1 / (STRENGTH_VARIANCE if player < count else BIAS_VARIANCE)
    for a, b, _ in games:
        chance = logistic(strengths[a] - strengths[b] + bias)
        terms = ((a, 1), (b, -1), (count, int(biased)))
        for one, sign in terms:
            for other, other_sign in terms:
                precision[one][other] += sign * other_sign * chance * (1 - chance)
    # No game says anything of the mean, so its variance is still the prior's.
    covariance = [
        [value - STRENGTH_VARIANCE / count for value in row[:count]]
        for row in _inverse(precision)[:count]
    ]
    return Fit(strengths, covariance, bias)


def _most_probable(count: int, games: Sequence[Game], biased: bool) -> tuple[list[float], float]:
    """By a Newton step for one unknown at a time, which takes time in proportion to the games."""
    played: list[list[tuple[int, int, float]]] = [[] for _ in range(count)]
    for a, b, share in games:
        played[a].append((b, 1, share))
        played[b].append((a, -1, 1 - share))
    strengths, bias = [0.0] * count, 0.0
    for _ in range(_MAX_SWEEPS if games else 0):
        before = [*strengths, bias]
        for player, own in enumerate(played):
            rivals = [(side * bias - strengths[other], share) for other, side, share in own]
            strengths[player] = _stepped(strengths[player], STRENGTH_VARIANCE, rivals)
        # The steps would be slow to find that the mean is zero.
        mean = fsum(strengths) / count
        strengths = [strength - mean for strength in strengths]
        if biased:
            gaps = [(strengths[a] - strengths[b], share) for a, b, share in games]
            bias = _stepped(bias, BIAS_VARIANCE, gaps)
        moves = zip(before, [*strengths, bias], strict=True)
        if all(abs(new - old) < _SETTLED for old, new in moves):
            break
    return strengths, bias


def _stepped(value: float, variance: float, games: Sequence[tuple[float, float]]) -> float:
    """Each game is what the other unknowns add to the logit, and the share that was won."""
    slope, curvature = -value / variance, 1 / variance
    for offset, share in games:
        chance = logistic(value + offset)
        slope += share - chance
        curvature += chance * (1 - chance)
    # Where the logistic is flat, a whole step would overshoot.
    return value + max(-1.0, min(slope / curvature, 1.0))


def _inverse(matrix: Matrix) -> Matrix:
    """Of a positive definite matrix, through its Cholesky factor."""
    lower: Matrix = []
    for place, given in enumerate(matrix):
        row: list[float] = []
        for value, above in zip(given, lower, strict=False):
            row.append((value - fsum(map(mul, row, above))) / above[-1])
        lower.append([*row, sqrt(given[place] - fsum(map(mul, row, row)))])
    # The columns of the factor's inverse, each from its last entry up to the diagonal.
    columns: Matrix = []
    for place in range(len(lower)):
        column = [1 / lower[place][place]]
        for row in lower[place + 1 :]:
            column.append(-fsum(map(mul, row[place:], column)) / row[-1])
        columns.append(column[::-1])
    return [[fsum(map(mul, one, other)) for other in columns] for one in columns]
