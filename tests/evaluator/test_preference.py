import pytest

from massloop.adapters.models.port import Token
from massloop_evaluator.preference import preference_for_a
from tests.support.judged_pairs import token

KEY = token('{"reasons":"ok","winner')


@pytest.mark.parametrize(
    ("tokens", "preference"),
    [
        ([KEY, token('":"'), token("A", 0.6, {"B": 0.2, "An": 0.1, " B": 0.1})], 0.75),
        ([KEY, token('":'), token(' "B', 0.7, {' "A': 0.2, '"A"}': 0.1})], 0.3),
        ([KEY, token('":"'), token("t", 0.5, {"A": 0.3, "tie": 0.1, "B": 0.1}), token("ie")], 0.6),
        ([KEY, token('":'), token('"', 0.5, {'"A': 0.5}), token("B", 0.8, {"A": 0.2})], 0.6),
    ],
    ids=["other words", "joined quote", "split tie", "only A joins the quote"],
)
def test_the_winners_token_is_found_however_it_is_split(tokens, preference):
    assert preference_for_a([*tokens, token('"}')]) == pytest.approx(preference)


def test_letters_in_the_reasoning_and_the_reasons_do_not_count():
    tokens = [
        *(token('<think>"winner": "'), token("A", 0.9, {"B": 0.1}), token('"</think>')),
        *(token('{"reasons":"'), token("A", 0.9, {"B": 0.1}), token(' says \\"winner\\":\\"A')),
        *(token('","winner":"'), token("B", 0.8, {"A": 0.2}), token('"}')),
    ]
    assert preference_for_a(tokens) == pytest.approx(0.2)


@pytest.mark.parametrize("tokens", [[], [KEY], [KEY, token('":"'), Token("A", -0.1)]])
def test_tokens_without_alternatives_give_no_preference(tokens):
    assert preference_for_a(tokens) is None
