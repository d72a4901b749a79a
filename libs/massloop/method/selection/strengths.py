"""Bradley-Terry strengths with a normal prior, a term for position bias, and their covariance.

Only exactly rounded operations are used, so every CPU and every Python gives the same bits. That
rules out `sum`, whose rounding changed in Python 3.12, and `**`, which calls the platform's `pow`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum, sqrt
from operator import mul
from typing import NamedTuple

from massloop.method.arithmetic import logistic

STRENGTH_VARIANCE = 4.0
BIAS_VARIANCE = 1.0
"""Those of the priors, in squared logits. Both have a mean of zero."""
_MAX_STEPS = 30
_LONGEST_STEP = 4.0
_SETTLED = 1e-4
"""A step of this length leaves an error of about its square."""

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
    """By Newton's method. Players are numbered from 0. Unless `biased`, the bias stays at zero."""
    unknowns = [0.0] * (count + 1)
    for _ in range(_MAX_STEPS):
        slope, precision = _derivatives(unknowns, games, biased)
        factor = _cholesky(precision)
        step = _solve(factor, slope)
        longest = max(map(abs, step))
        # Where the logistic is flat, a whole step could overshoot.
        scale = _LONGEST_STEP / max(longest, _LONGEST_STEP)
        unknowns = [value + scale * move for value, move in zip(unknowns, step, strict=True)]
        if longest < _SETTLED:
            break
    # No game says anything of the mean, so its variance is still the prior's.
    covariance = [
        [value - STRENGTH_VARIANCE / count for value in row[:count]]
        for row in _inverse(factor)[:count]
    ]
    return Fit(unknowns[:count], covariance, unknowns[count])


def _derivatives(
    unknowns: Sequence[float], games: Sequence[Game], biased: bool
) -> tuple[list[float], Matrix]:
    """The log posterior's gradient, and its Hessian negated. The bias is the last unknown."""
    bias = len(unknowns) - 1
    variances = [*[STRENGTH_VARIANCE] * bias, BIAS_VARIANCE]
    slope = [-value / variance for value, variance in zip(unknowns, variances, strict=True)]
    precision = [[0.0] * len(unknowns) for _ in unknowns]
    for place, variance in enumerate(variances):
        precision[place][place] = 1 / variance
    for a, b, share in games:
        chance = logistic(unknowns[a] - unknowns[b] + unknowns[bias])
        information = chance * (1 - chance)
        terms = ((a, 1), (b, -1), (bias, 1)) if biased else ((a, 1), (b, -1))
        for one, sign in terms:
            slope[one] += sign * (share - chance)
            for other, other_sign in terms:
                precision[one][other] += sign * other_sign * information
    return slope, precision


def _cholesky(matrix: Matrix) -> Matrix:
    """The lower factor of a positive definite matrix. Each row ends at the diagonal."""
    factor: Matrix = []
    for place, given in enumerate(matrix):
        row = _forward(factor, given)
        factor.append([*row, sqrt(given[place] - fsum(map(mul, row, row)))])
    return factor


def _forward(lower: Matrix, values: Sequence[float]) -> list[float]:
    found: list[float] = []
    for value, row in zip(values, lower, strict=False):
        found.append((value - fsum(map(mul, found, row))) / row[-1])
    return found


def _solve(factor: Matrix, values: Sequence[float]) -> list[float]:
    # Read from its last row and column, the transpose is a lower triangle too.
    places = reversed(range(len(factor)))
    turned = [[row[place] for row in reversed(factor[place:])] for place in places]
    return _forward(turned, _forward(factor, values)[::-1])[::-1]


def _inverse(factor: Matrix) -> Matrix:
    """Of the matrix that has this factor."""
    # The columns of the factor's inverse, each from its last entry up to the diagonal.
    columns: Matrix = []
    for place in range(len(factor)):
        corner = [row[place:] for row in factor[place:]]
        columns.append(_forward(corner, [1.0, *[0.0] * len(corner)])[::-1])
    return [[fsum(map(mul, one, other)) for other in columns] for one in columns]
