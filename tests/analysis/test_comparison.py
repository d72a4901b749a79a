import numpy as np
import pytest

from massloop.analysis.comparison import comparison_of, decide
from massloop.analysis.costs import Spending
from massloop.analysis.cycles import knowledge_in
from massloop.analysis.figures import mean_of, rate_of, ratio_of, share_of
from massloop.analysis.observations import Observation
from massloop.domain.settings import CompareSettings
from massloop.domain.study import Arm, Study
from massloop.domain.workflow import Workflow

STUDY = Study(arms=(Arm(name="a"), Arm(name="b")), repeats=1)


def kept(tasks, repeats, lead, trials):
    """Tasks differ in difficulty, and each suits one arm more than the other."""
    dice, count = np.random.default_rng(tasks), 0
    for _ in range(trials):
        logits = dice.normal(0, 1.5, (tasks, 1)) + dice.normal(0, 0.7, (tasks, 2)) + [0, lead]
        right = dice.binomial(repeats, 1 / (1 + np.exp(-logits))) / repeats
        count += decide(list(right[:, 1] - right[:, 0]), 0, True)[0] == "keep"
    return count / trials


@pytest.mark.parametrize(("tasks", "repeats"), [(3, 1), (6, 3), (12, 1), (40, 3)])
def test_two_equal_arms_are_kept_at_most_one_time_in_twenty(tasks, repeats):
    assert kept(tasks, repeats, 0, 300) <= 0.05


def test_a_better_arm_is_kept():
    assert kept(40, 3, 2, 20) >= 0.9


def seen(quality, tokens=100):
    return [Observation(quality, quality == 1, False, 0, 1.0, tokens, 0, [], [])]


def compared(pairs, preparation=None, **limits):
    observed = {f"t{number}": list(pair) for number, pair in enumerate(pairs)}
    spent = [Spending(), preparation or Spending()]
    return comparison_of("r", STUDY, CompareSettings(**limits), observed, spent)


BETTER = [(seen(0), seen(1, 150))] * 14 + [(seen(1), seen(1, 150))] * 5 + [(seen(1), seen(0, 150))]


@pytest.mark.parametrize(
    ("limits", "decision"),
    [
        ({}, "keep"),
        ({"min_gain": 0.5}, "inconclusive"),
        ({"min_gain": 0.99}, "reject"),
        ({"max_cost_ratio": 1.4}, "reject"),
        ({"max_time_ratio": 1.4}, "keep"),
    ],
)
def test_the_limits_decide(limits, decision):
    assert compared(BETTER, **limits).decision == decision


def test_the_bill_counts_search_and_training_and_says_when_they_pay_back():
    prices = {"input": 1e6, "output": 1e6, "training_hour": 500}
    found = compared(BETTER, Spending(1_000, 0, 7_200), prices=prices)
    assert [(arm.accepted, arm.cost) for arm in found.arms] == [(6, 2_000), (19, 3_000)]
    assert found.arms[1].preparation_cost == 2_000
    assert found.payback == 12  # 2,000 / (2,000 / 6 - 3,000 / 19)
    assert found.worse == {"t19": -1}
    assert compared([(b, a) for a, b in BETTER]).payback is None


def test_many_missing_scores_leave_it_open():
    found = compared([*BETTER, *[(seen(1), seen(None))] * 3])
    assert (found.decision, found.unscored, found.difference.count) == ("inconclusive", 3, 20)


def test_intervals_hold_at_the_edges():
    assert share_of([0] * 60).high == pytest.approx(0.06, abs=0.001)
    assert (mean_of([]), mean_of([0.5]).low, ratio_of([1], [0])) == (None, None, None)


def test_knowledge_is_found_in_the_part_that_differs_by_task():
    agents = [{"id": "a", "role": "Writer", "instruction": word} for word in ("x", "y", "z", "w")]
    found = knowledge_in([Workflow(agents=[agent]) for agent in agents])
    assert {part: one.estimate for part, one in found.items()} == {
        "roles": 0,
        "instructions": 1,
        "contracts": 0,
        "hops": 0,
    }


@pytest.mark.parametrize("min_gain", [-0.05, 0.05])
def test_a_few_ties_do_not_show_that_two_arms_are_within_five_points(min_gain):
    assert compared([(seen(1), seen(1))] * 6, min_gain=min_gain).decision == "inconclusive"


@pytest.mark.parametrize("tasks", [1, 2, 4, 5])
def test_a_clean_sweep_has_an_interval_and_is_kept_from_five_tasks_on(tasks):
    found = compared([(seen(0), seen(1))] * tasks)
    assert -1 <= found.difference.low < found.difference.estimate == found.difference.high == 1
    assert (found.decision == "keep") == ("five" not in found.reason) == (tasks == 5)


def test_b_is_not_kept_for_leaving_its_failures_unscored():
    pairs = [(seen(0), seen(1))] * 8 + [(seen(1), seen(1))] * 82
    assert compared(pairs).decision == "keep"
    assert compared([*pairs, *[(seen(1), seen(None))] * 9]).decision == "inconclusive"


def test_winning_on_every_one_of_two_tasks_is_no_certainty():
    assert rate_of([3, 3, 0], [3, 3, 0]).low == pytest.approx(0.34, abs=0.01)
