import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from massloop.domain.scorers.pattern import Pattern
from massloop.domain.scorers.registry import scorer_for
from massloop.domain.task import SealedChecks, Task

INTENTS = ("card_arrival", "card", "top_up_failed", "Refund?", "C", "C++")
LETTERS = ("A", "B", "C")


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        ("2,125", "2125"),
        ("1000", "1,000"),
        ("1000", "1\u202f000"),
        ("1000", r"\boxed{1{,}000}"),
        ("18", "18.0"),
        ("18.0", "18"),
        ("$18", "18."),
        ("18", "\ufeff18"),
        ("18", "\uff11\uff18"),
        ("18", "答案是18。"),
        ("18", "#### 18"),
        ("18", "9 * 2 = 18 dollars"),
        ("18", "The answer is $18, from 9 eggs."),
        ("18", "The answer is 9 * 2 = 18."),
        ("18", "So she makes **$18** from 9 eggs."),
        ("18", "#### Step 1\nTwice 9.\n#### Step 2\nThat is 18."),
        ("18", "It rose from 9 to 18."),
        ("18", "The answer is 18.\n\nShe sells 9 eggs at $2."),
        ("Twice 9.\n#### 18", "18"),
        (r"So \boxed{\frac{3}{4}} of 8.", "0.75"),
        ("-3", "It is \u22123."),
        ("-3", "-$3"),
        ("50%", "50"),
        ("1e3", "1000"),
        ("caf\u00e9", "cafe\u0301"),
        ("it's", "It\u2019s"),
        ("Lima", " lima\n"),
        ("Lima", "**Lima**."),
        ("Lima", "Peru is in the Andes.\nAnswer: Lima"),
        ("007", "007"),
        ('{"a": 1, "b": [2]}', '```json\n{"b":[2],"a":1.0}\n```'),
    ],
)
def test_a_right_answer_counts_in_any_everyday_form(answer, reply):
    assert scorer_for("auto")(reply, answer)


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        ("18", ""),
        ("18", "180"),
        ("18", "1.8"),
        ("18", "-18"),
        ("18", "18 + 2 = 20"),
        ("18", "17 or 18"),
        ("18", "17-18"),
        ("18", "between 17 and 18"),
        ("18", "The answer is 18 or 19"),
        ("18", "The answer is not 18."),
        ("18", "It is 18.\n#### 20"),
        ("18", "10:18"),
        ("18", "2024-03-18"),
        ("18", "A18"),
        ("5", "18,5"),
        ("102", "10²"),
        ("007", "7"),
        ("9007199254740993", "9007199254740992"),
        ("1", "1/0"),
        ("1", "1e999999999"),
        ("Room 18", "18"),
        ("New York", "New York City"),
        ("Lima", "Not Lima"),
        ("café", "cafe"),
        ('{"a": 1}', '{"a": 2}'),
        ('{"a": 1}', '{"a": true}'),
    ],
)
def test_a_wrong_or_hedged_answer_does_not(answer, reply):
    assert not scorer_for("auto")(reply, answer)


@pytest.mark.parametrize(
    ("choices", "answer", "reply", "right"),
    [
        (INTENTS, "card_arrival", "Card arrival.", True),
        (INTENTS, "card_arrival", "This is about card_arrival, I think", True),
        (INTENTS, "card", "This is about card_arrival", False),
        (INTENTS, "card", "card or top_up_failed", False),
        (INTENTS, "card", "It is not card", False),
        (INTENTS, "card", "Not top_up_failed.\nAnswer: card", True),
        (INTENTS, "Refund?", "refund?", True),
        (INTENTS, "C", "It is C++", False),
        (LETTERS, "B", "(B)", True),
        (LETTERS, "B", "B) a cat", True),
        (LETTERS, "A", "A dog is a pet", False),
        (LETTERS, "A", "A or B", False),
        (LETTERS, "B", "A or B", False),
        (LETTERS, "B", "It is not B", False),
        (("-1", "0", "1"), "1", "It is -1", False),
        (("0", "1"), "1", "1.0", True),
    ],
)
def test_a_reply_must_name_its_choice_and_no_other(choices, answer, reply, right):
    assert scorer_for("auto", choices)(reply, answer) is right


@pytest.mark.parametrize(
    ("match", "answer", "reply", "right"),
    [
        ("exact", "caf\u00e9", " cafe\u0301\n", True),
        ("exact", "Lima", "lima", False),
        ("exact", "1.10", "1.1", False),
        ("number", "It takes 007 bolts", "7", True),
        ("number", "none", "none", False),
        ("contains", "Lima", "It is LIMA, in Peru", True),
        ("contains", "18", "It is 18.", True),
        ("contains", "18", "180, 18.5, -18 or 1,18", False),
        ("contains", "北京", "首都是北京。", True),
        ("choice", "card_lost", "Card lost", True),
        (Pattern(pattern="<a>(.*?)</a>"), "1000", "<a>7</a> no, <a>1,000</a> in 3 days", True),
        (Pattern(pattern="<a>(.*?)</a>"), "Why.<a>x</a>", "<a>X</a>", True),
        (Pattern(pattern="<a>(.*?)</a>"), "x", "x", False),
    ],
)
def test_match_names_the_comparison(match, answer, reply, right):
    assert scorer_for(match)(reply, answer) is right


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.text("019.,-/e$%*#\\{}: \nAa²٣", min_size=1).filter(str.strip), st.text("1a-or \n\ufeff"))
def test_an_answer_matches_itself_and_no_reply_raises(answer, reply):
    for match in ("auto", "exact", "choice"):
        assert scorer_for(match)(answer, answer)
    for match in ("auto", "number", "choice", "contains"):
        assert scorer_for(match, ("a", "-"))(reply, answer) in (True, False)
        assert scorer_for(match)(answer, "1") in (True, False)


def test_documents_that_use_no_new_field_are_stored_as_they_were():
    assert SealedChecks(answer="1").to_json() == (
        '{"format":1,"salt":"","answer":"1","tests":null,"guards":null,"known_bad":null,'
        '"timeout_seconds":600.0}'
    )
    assert Task(id="a", instruction="b").to_json() == (
        '{"format":1,"id":"a","instruction":"b","inputs":null,"contract":null,"protected":[],'
        '"timeout_seconds":null}'
    )


@pytest.mark.parametrize("match", ["number", Pattern(pattern="x")])
def test_match_is_stored(match):
    assert SealedChecks.from_stored(SealedChecks(match=match).to_json(), "checks").match == match
