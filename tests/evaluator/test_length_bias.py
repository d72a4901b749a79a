"""A scripted judge's length bias, from lengthened pairs to the verdicts that it corrects."""

import math
import random

import pytest

from massloop.method.judging.length_bias import length_bias
from massloop.v1.results_pb2 import WINNER_A, WINNER_B, WINNER_TIE, VerdictReached
from massloop.v1.work_pb2 import DAMAGE_LENGTHENED
from tests.support.judged_pairs import judged, leaning, says, section, shown, tried

TASK = {"text": {"input": "What is 2 + 3?"}}
WORKING = "Let me think about this. "


def judge_with(lean):
    """Being right is worth 1.5 log-odds, and being shown first 0.3. Length counts by its log."""

    def script(request):
        a, b = (section(request, f"Reply {side}") for side in "AB")
        knows = 1.5 * (a.endswith("5") - b.endswith("5"))
        lead = knows + 0.3 + lean * math.log((len(a) + 50) / (len(b) + 50))
        return leaning(1 / (1 + math.exp(-lead)))

    return script


def measured(folder, script):
    replies = [WORKING * steps + "5" for steps in (0, 2, 4, 8)]
    return length_bias(
        [
            tried(folder, script, DAMAGE_LENGTHENED, {}, side, answer=reply, task=TASK)[0]
            for side, reply in zip("abab", replies, strict=True)
        ]
    )


def right_of_six(folder, script, bias):
    """The right side is the longer in half of them."""
    right = 0
    for ours, theirs in [(0, 3), (3, 0), (1, 8), (8, 1), (4, 16), (16, 4)]:
        a, b = {"answer": WORKING * ours + "5"}, {"answer": WORKING * theirs + "6"}
        right += judged(folder, script, a, b, task=TASK, length_bias=bias)[0].winner == WINNER_A
    return right


@pytest.mark.parametrize(("lean", "before"), [(2, 3), (0, 6), (-0.5, 6)])
def test_a_judge_that_likes_length_is_mended_and_no_other_is_hurt(tmp_path, lean, before):
    script = judge_with(lean)
    bias = measured(tmp_path, script)
    assert (bias > 0) == (lean > 0)
    assert (right_of_six(tmp_path, script, 0), right_of_six(tmp_path, script, bias)) == (before, 6)


@pytest.mark.parametrize(("lean", "low", "high"), [(0, 0, 0.15), (3, 2.5, 3)])
def test_noise_is_shrunk_away_and_a_real_lean_is_not(lean, low, high):
    dice = random.Random(0)

    def pair(gap):
        return VerdictReached(length_gap=gap, log_odds=lean * gap + dice.gauss(0, 1))

    found = [length_bias([pair(gap) for gap in (0.6, -0.6) * 4]) for _ in range(500)]
    assert low <= sum(found) / len(found) <= high


@pytest.mark.parametrize(
    ("said", "winner", "preference"),
    [(max, WINNER_A, 2 / 3), (min, WINNER_B, 0), (None, WINNER_TIE, 0.5)],
)
def test_with_no_probabilities_a_longer_winner_only_counts_for_less(
    tmp_path, said, winner, preference
):
    def script(request):
        lengths = {side: len(section(request, f"Reply {side}")) for side in "AB"}
        return says(said(lengths, key=lengths.get) if said else "tie")

    pair = {"answer": WORKING * 20}, {"answer": "5"}
    reached, verdict, _ = judged(tmp_path, script, *pair, task=TASK, length_bias=6)
    assert (reached.winner, reached.preference) == (winner, pytest.approx(preference))
    assert verdict.length_lead == pytest.approx(6 * reached.length_gap, abs=1e-4)


@pytest.mark.parametrize(
    ("a", "b", "context"), [("12", "5", 32_768), (WORKING * 900, WORKING * 300, 2_048)]
)
def test_a_gap_that_the_judge_hardly_sees_is_hardly_corrected(tmp_path, a, b, context):
    pair = {"answer": a}, {"answer": b}
    reached, _, _ = judged(
        tmp_path, lambda _: leaning(0.5), *pair, task=TASK, context=context, length_bias=4
    )
    assert reached.winner == WINNER_TIE


@pytest.mark.parametrize(
    ("files", "answer"), [({"answer.txt": "Houston\n"}, "Done."), ({}, {"city": "Houston"})]
)
def test_a_lengthened_copy_of_work_on_files_loses_nothing(tmp_path, files, answer):
    reached, requests = tried(
        tmp_path, lambda _: says("A"), DAMAGE_LENGTHENED, files, answer=answer
    )
    assert reached.length_gap < -0.3
    assert shown(requests[0]).count("Houston") == 3
