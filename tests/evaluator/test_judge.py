import asyncio

import pytest

from massloop.adapters.models.port import ContextOverflowError
from massloop.errors import FatalError, OutageError
from massloop.v1.results_pb2 import WINNER_A, WINNER_B, WINNER_INVALID, WINNER_TIE
from tests.support.judged_pairs import good_side, judged, leaning, reply, says, shown

GOOD, POOR = {"files": {"report.md": "good"}}, {"files": {"report.md": "poor"}}


@pytest.mark.parametrize(
    ("a", "b", "winner", "preference"), [(GOOD, POOR, WINNER_A, 1), (POOR, GOOD, WINNER_B, 0)]
)
def test_the_side_that_wins_both_orders_wins(tmp_path, a, b, winner, preference):
    result, verdict, _ = judged(tmp_path, lambda request: says(good_side(request)), a, b)
    assert (result.winner, result.preference) == (winner, preference)
    assert [opinion.swapped for opinion in verdict.opinions] == [False, True]
    assert {opinion.winner for opinion in verdict.opinions} == {"a" if preference else "b"}
    assert verdict.model == "scripted"


@pytest.mark.parametrize("answers", [{"A": "B", "B": "B"}, {"A": "A", "B": "tie"}])
def test_orders_that_disagree_are_a_tie(tmp_path, answers):
    result, _, _ = judged(tmp_path, lambda request: says(answers[good_side(request)]))
    assert (result.winner, result.preference) == (WINNER_TIE, 0.5)


@pytest.mark.parametrize(
    ("second", "winner", "preference"), [(2 / 3, WINNER_A, 0.616667), (0.88, WINNER_TIE, 0.51)]
)
def test_probabilities_see_through_position_bias(tmp_path, second, winner, preference):
    result, _, _ = judged(tmp_path, lambda r: leaning(0.9 if good_side(r) == "A" else second))
    assert (result.winner, result.preference) == (winner, preference)


def test_one_order_takes_the_stated_answer(tmp_path):
    result, _, requests = judged(tmp_path, lambda _: leaning(0.2), both_orders=False)
    assert (result.winner, result.preference) == (WINNER_A, 1)
    assert [request.top_logprobs for request in requests] == [0]


def test_the_orders_run_side_by_side(tmp_path):
    both = asyncio.Barrier(2)

    async def script(request):
        await both.wait()
        return says(good_side(request))

    assert judged(tmp_path, script)[0].winner == WINNER_A


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (reply(says("A"), "length"), "cut off"),
        (reply("", "length"), "raise judge.max_tokens"),
        ("  ", "empty"),
        ("A is better.", "not JSON"),
        ('["A"]', "not a JSON object"),
        (says("both"), "winner"),
        ('{"reasons": "\\ud800", "winner": "A"}', "not JSON"),
    ],
)
def test_an_unusable_answer_is_retried_and_then_invalid(tmp_path, answer, problem):
    result, verdict, requests = judged(
        tmp_path, lambda request: says("A") if good_side(request) == "A" else answer
    )
    assert result.winner == WINNER_INVALID
    assert problem in result.problem
    assert [opinion.winner for opinion in verdict.opinions] == ["a", "invalid"]
    assert len({request.seed for request in requests}) == len(requests) == 4


def test_a_retry_allows_shorter_reasons(tmp_path):
    def dense(request):
        length = request.schema["properties"]["reasons"]["maxLength"]
        return says("B") if length + 16 <= request.max_tokens else reply("{", "length")

    result, _, requests = judged(tmp_path, dense, both_orders=False, max_tokens=48)
    assert (result.winner, len(requests)) == (WINNER_B, 3)


def test_a_fenced_answer_is_read(tmp_path):
    answer = f"My verdict:\n```json\n{says('b')}\n```\nThanks."
    assert judged(tmp_path, lambda _: answer, both_orders=False)[0].winner == WINNER_B


def test_identical_evidence_is_a_tie_with_no_call(tmp_path):
    result, verdict, requests = judged(
        tmp_path, None, GOOD, GOOD | {"workflow": None, "seconds": 9}
    )
    assert (result.winner, result.preference, verdict.opinions) == (WINNER_TIE, 0.5, ())
    assert not requests


@pytest.mark.parametrize("error", [OutageError, FatalError])
def test_an_outage_passes_through_and_stops_the_other_order(tmp_path, error):
    async def script(request):
        if good_side(request) == "A":
            await asyncio.Event().wait()
        raise error("down")

    with pytest.raises(error):
        judged(tmp_path, script)


@pytest.mark.parametrize("refuses", [True, False])
def test_a_prompt_that_does_not_fit_is_shrunk(tmp_path, refuses):
    def script(request):
        if len(shown(request)) < 5_000:
            return says(good_side(request))
        if refuses:
            raise ContextOverflowError("too long")
        return reply("{", "length", output_tokens=3)

    long = {"files": {"report.md": "good\n" + "1,2\n" * 9_000}}
    assert judged(tmp_path, script, long, context=8_000)[0].winner == WINNER_A


def test_a_task_that_never_fits_is_invalid(tmp_path):
    def script(_):
        raise ContextOverflowError("too long")

    result, _, _ = judged(tmp_path, script)
    assert result.winner == WINNER_INVALID
    assert "context" in result.problem
