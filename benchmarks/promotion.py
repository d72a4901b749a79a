"""How often promotion lets a worse candidate through, and refuses a better one.

    python -m benchmarks.promotion

The product's own rule is given simulated episodes. A task's difficulty is normal, with a spread of
1.5 logits, and each episode is right or wrong by its own draw. What is in service gets half of all
tasks right. The last column follows ten candidates in a row, each 3 points worse than its parent,
and gives the loss at the end, which with no gate is 30 points.
"""

import numpy as np
from scipy import optimize, special

from massloop.method.promotion import holdout_scores
from massloop.state.measured import Pair
from massloop.state.task_state import Rollout
from massloop.v1.results_pb2 import EpisodeFinished, EpisodeInspected

SIZES, CHANGES, SPREAD = (12, 60, 200), (-20, -10, -5, 5, 10, 20), 1.5
TRIALS, STEP, STEPS = 2_000, 3, 10
EPISODES = [
    Rollout("", EpisodeFinished(), EpisodeInspected(measures={"correct": right}))
    for right in (0, 1)
]
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(40)


def skill(points):
    """In logits, of a model that gets so many of 100 tasks right."""

    def excess(logits):
        return np.average(special.expit(logits - SPREAD * _NODES), weights=_WEIGHTS) - points / 100

    return optimize.brentq(excess, -20, 20)


def episodes(dice, difficulties, logits):
    right = dice.random(len(difficulties)) < special.expit(logits - difficulties)
    return [EPISODES[each] for each in right.tolist()]


def passes(before, after):
    (score,) = holdout_scores(map(Pair, before, after), judge_passed=False)
    return score.after >= score.before


def share_passed(dice, size, change, trials):
    skills, passed = (skill(50), skill(50 + change)), 0
    for _ in range(trials):
        tasks = dice.normal(0, SPREAD, size)
        passed += passes(*(episodes(dice, tasks, logits) for logits in skills))
    return passed / trials


def loss_after_small_steps(dice, size, trials):
    skills, lost = [skill(50 - STEP * step) for step in range(STEPS + 1)], 0
    for _ in range(trials):
        tasks, steps = dice.normal(0, SPREAD, size), 0
        serving = episodes(dice, tasks, skills[0])
        for _ in range(STEPS):
            if passes(serving, candidate := episodes(dice, tasks, skills[steps + 1])):
                serving, steps = candidate, steps + 1
        lost += STEP * steps
    return lost / trials


def main():
    dice = np.random.default_rng(0)
    heads = [f"{'Promoted' if change < 0 else 'Refused'} at {change:+}" for change in CHANGES]
    print("| Holdout tasks |", " | ".join(heads), "| Points lost to small steps |")
    for size in SIZES:
        shares = [(change, share_passed(dice, size, change, TRIALS)) for change in CHANGES]
        cells = [f"{share if change < 0 else 1 - share:.0%}" for change, share in shares]
        lost = loss_after_small_steps(dice, size, TRIALS // 4)
        print(f"| {size} |", " | ".join(cells), f"| {lost:.1f} |")


if __name__ == "__main__":
    main()
