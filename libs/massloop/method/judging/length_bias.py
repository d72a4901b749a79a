"""How far a judge that is asked "which is better?" leans towards the longer side.

As in length-controlled AlpacaEval (Dubois et al., arXiv 2404.04475), that is a logistic term in
the gap between two lengths. It is fitted only on an episode and a lengthened copy, which are
equally right. Real pairs would confound it with quality, since working an answer out takes room.
So would the test's other pairs, whose kind of damage sets both their gap and how plain it is.
"""

import math
from collections.abc import Sequence

from massloop.v1.results_pb2 import VerdictReached

LENGTH_LOOKS = (4, 8)
"""A judge that shows no lean on the first pairs is given no more."""
_PRIOR_VARIANCE = 0.25
"""Of one pair's log-odds, so that a few that agree are not taken for certainty."""
_ERRORS = 1.5
"""A slope within this many standard errors of 0 is shrunk to 0."""


def length_bias(verdicts: Sequence[VerdictReached]) -> float:
    """Log-odds for each unit of `length_gap`, by least squares with James-Stein shrinkage.

    It is never below 0: a judge may rightly dislike a copy that only repeats itself, and to divide
    that out would reward length.
    """
    points = [(each.length_gap, each.log_odds) for each in verdicts if each.length_gap]
    spread = math.fsum(gap * gap for gap, _ in points)
    if len(points) < 2 or not spread:
        return 0.0
    slope = math.fsum(gap * lead for gap, lead in points) / spread
    if slope <= 0:
        return 0.0
    misses = (lead - slope * gap for gap, lead in points)
    variance = (math.fsum(miss * miss for miss in misses) + _PRIOR_VARIANCE) / (len(points) - 1)
    return round(max(slope - _ERRORS * _ERRORS * variance / spread / slope, 0.0), 4)
