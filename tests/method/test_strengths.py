import math
import random
from itertools import combinations

import choix
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from massloop.method.selection.strengths import (
    BIAS_VARIANCE,
    STRENGTH_VARIANCE,
    Game,
    fit_strengths,
)

COUNT = 12
EVERYONE = list(combinations(range(COUNT), 2))


def played(seed, number, bias=0.0, count=COUNT):
    dice = random.Random(seed)
    quality = [dice.gauss(0, 2) for _ in range(count)]
    pairs = [dice.sample(range(count), 2) for _ in range(number)]
    return [
        Game(a, b, float(dice.random() < expit(quality[a] - quality[b] + bias))) for a, b in pairs
    ]


GRAPHS = {
    "few games": played(0, 8),
    "many games": played(1, 200),
    "all wins": [Game(a, b, 1) for a, b in EVERYONE],
    "one pair again and again": [Game(0, 1, 1)] * 500,
    "a long chain": [Game(a, a + 1, 1) for a in range(COUNT - 1)] * 150,
    "all ties": [Game(a, b, 0.5) for a, b in EVERYONE],
    "disconnected": [Game(0, 1, 1), Game(1, 2, 1), Game(5, 6, 0), Game(7, 8, 0.5)],
}


@pytest.mark.parametrize("name", GRAPHS)
def test_strengths_are_those_of_choix(name):
    # choix knows only wins, so each game is played twice, under a prior that is twice as firm.
    wins = []
    for a, b, share in GRAPHS[name]:
        wins += [(a, b)] * int(2 * share) + [(b, a)] * int(2 - 2 * share)
    expected = choix.opt_pairwise(COUNT, wins, alpha=1 / STRENGTH_VARIANCE, tol=1e-9)
    found = fit_strengths(COUNT, GRAPHS[name], biased=False)
    assert found.strengths == pytest.approx(expected, abs=1e-4)
    assert found.bias == 0


@pytest.mark.parametrize("name", ["few games", "many games", "all wins", "disconnected"])
def test_with_a_bias_the_fit_is_the_posteriors_peak_and_curvature(name):
    games = [*GRAPHS[name], Game(3, 9, 0.8)]
    design = np.zeros((len(games), COUNT + 1))
    for row, (a, b, _) in zip(design, games, strict=True):
        row[[a, b, COUNT]] = 1, -1, 1
    shares = np.array([game.share for game in games])
    prior = 1 / np.array([*[STRENGTH_VARIANCE] * COUNT, BIAS_VARIANCE])

    def loss(x):
        gaps = design @ x
        return prior @ x**2 / 2 - shares @ log_expit(gaps) - (1 - shares) @ log_expit(-gaps)

    peak = minimize(loss, np.zeros(COUNT + 1)).x
    found = fit_strengths(COUNT, games, biased=True)
    assert [*found.strengths, found.bias] == pytest.approx(peak, abs=1e-3)

    chances = expit(design @ peak)
    covariance = np.linalg.inv(design.T * (chances * (1 - chances)) @ design + np.diag(prior))
    centre = np.eye(COUNT) - 1 / COUNT
    expected = centre @ covariance[:COUNT, :COUNT] @ centre
    assert np.array(found.covariance) == pytest.approx(expected, abs=1e-3)


def test_all_wins_give_finite_strengths_in_order():
    strengths = fit_strengths(COUNT, GRAPHS["all wins"], biased=False).strengths
    assert strengths == sorted(set(strengths), reverse=True)
    assert strengths[0] < 3 * math.sqrt(STRENGTH_VARIANCE)


def test_all_ties_give_equal_strengths_that_are_well_known():
    found = fit_strengths(COUNT, GRAPHS["all ties"], biased=True)
    assert (set(found.strengths), found.bias) == ({0}, 0)
    assert found.covariance[0][0] < STRENGTH_VARIANCE / 4


def test_a_player_that_met_nobody_is_average_and_the_least_known():
    found = fit_strengths(COUNT, GRAPHS["disconnected"], biased=False)
    assert found.strengths[0] > found.strengths[11] == 0 > found.strengths[2]
    assert found.covariance[11][11] > found.covariance[0][0] > found.covariance[1][1]


def test_a_judges_lean_is_found():
    assert fit_strengths(COUNT, played(2, 2_000, bias=1), True).bias == pytest.approx(1, abs=0.2)
