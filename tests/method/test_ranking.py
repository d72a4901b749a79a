import math
import random
from collections import Counter

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_expit

from massloop.method.selection.ranking import bradley_terry, ring, select
from massloop.v1.results_pb2 import WINNER_A, WINNER_B, WINNER_TIE, Pair
from massloop.v1.work_pb2 import Comparison, SelectionWork

EPISODES = [f"e{number:02}" for number in range(18)]


def test_in_the_papers_ring_each_episode_meets_six_others_half_of_them_as_a():
    pairs = ring(EPISODES, 6)
    assert len({frozenset((pair.a, pair.b)) for pair in pairs}) == len(pairs) == 54
    assert Counter(p.a for p in pairs) == Counter(p.b for p in pairs) == dict.fromkeys(EPISODES, 3)


@pytest.mark.parametrize("count", range(1, 8))
def test_in_a_small_ring_everyone_meets_once(count):
    assert len(ring(EPISODES[:count], 6)) == math.comb(count, 2)


@pytest.mark.parametrize("seed", range(3))
def test_strengths_maximise_the_likelihood_with_its_prior(seed):
    dice = random.Random(seed)
    games = [Comparison(pair=pair, winner=dice.randint(1, 3)) for pair in ring(EPISODES, 6)]

    def loss(strengths):
        total = 0.5 * (log_expit(strengths) + log_expit(-strengths)).sum()
        for game in games:
            gap = strengths[int(game.pair.a[1:])] - strengths[int(game.pair.b[1:])]
            share = {WINNER_A: 1, WINNER_B: 0, WINNER_TIE: 0.5}[game.winner]
            total += share * log_expit(gap) + (1 - share) * log_expit(-gap)
        return -total

    expected = minimize(loss, np.zeros(18)).x
    assert list(bradley_terry(EPISODES, games).values()) == pytest.approx(expected, abs=1e-3)


def test_an_unbeaten_episode_and_one_never_judged_get_finite_strengths():
    found = bradley_terry(
        ["a", "b", "c"], [Comparison(pair=Pair(a="a", b="b"), winner=WINNER_A)] * 9
    )
    assert math.inf > found["a"] > found["c"] == 0 > found["b"]


def test_equal_strengths_are_ordered_by_id():
    ties = [Comparison(pair=pair, winner=WINNER_TIE) for pair in ring("cab", 2)]
    work = SelectionWork(episodes=["c", "a", "b"], comparisons=ties, round=1, keep=1, validation=1)
    ranked = select(work)
    assert (ranked.train, ranked.validation) == (["a"], ["b"])


def test_no_verdict_is_bought_when_every_episode_will_be_kept():
    assert select(SelectionWork(episodes=["a", "b"], keep=2)).train == ["a", "b"]
