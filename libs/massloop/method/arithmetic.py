"""Functions that give the same bits on every CPU, for scores that decide something.

A platform's own `exp` may differ in the last place. These use only exactly rounded operations.
"""

import math

_LN2 = 0.6931471805599453
_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_LIMIT = 700.0


def exp(x: float) -> float:
    """To about 13 digits. Beyond 700 either way it stays as it is there, finite and above zero."""
    x = max(-_LIMIT, min(x, _LIMIT))
    doublings = round(x / _LN2)
    rest, total = x - doublings * _LN2, 0.0
    for coefficient in _SERIES:
        total = total * rest + coefficient
    return math.ldexp(total, doublings)


def logistic(x: float) -> float:
    return 1 / (1 + exp(-x))
