import math

import numpy as np
import pytest

from massloop.method.arithmetic import exp, logistic
from massloop.method.search.belief import Belief


@pytest.mark.parametrize("x", [-699, -20.5, -0.35, 0, 1e-9, 0.35, 3, 699])
def test_the_exponential_agrees_with_the_platforms(x):
    assert exp(x) == pytest.approx(math.exp(x), rel=1e-12)


def test_the_logistic_never_overflows():
    assert (logistic(1e300), round(logistic(-1e300), 9)) == (1, 0)


def test_the_belief_is_near_the_exact_posterior():
    belief = Belief()
    belief.add("parent")
    belief.add("child", "parent", -0.3)
    for name, source in (("a", "parent"), ("b", "child"), ("c", "child")):
        belief.add(name, source)
    belief.observe("b", "a", 1, 2)
    belief.observe("c", "a", 1, 2)

    noise = np.random.default_rng(0).normal(size=(4, 200_000))
    gain = noise[0] - 0.3
    weights = np.prod([1 / (1 + np.exp(-2 * (gain + own - noise[1]))) for own in noise[2:]], 0)
    exact = np.average(gain, weights=weights)
    assert exact > 0.3
    assert belief.mean("child") - belief.mean("parent") == pytest.approx(exact, abs=0.04)

    before = belief.mean("child")
    belief.keep({"child"})
    assert (belief.names, belief.mean("child")) == (["child"], before)
