"""Training windows under the real templates of the families that people use."""

from functools import cache

import pytest

from massloop.adapters.models.embedded.turns import TurnForm
from massloop.adapters.models.template import encode, load_tokenizer
from massloop.domain.conversation import Message
from massloop_trainer.windows import sequences_of
from tests.support.families import FAMILIES, WRITE, make_family, recorded
from tests.support.trajectories import conversation, said, wrote


@pytest.fixture(scope="module")
def tokenizer_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    return cache(lambda name: load_tokenizer(str(make_family(folder / name, name))))


def sequences(tokenizer, messages, sampled=(), options=None):
    ids = (tuple(tokenizer.encode(text)) for text in sampled)
    turns = [
        wrote(one, next(ids, None))
        if one.role == "assistant"
        else said(one.role, "").model_copy(update={"message": one})
        for one in messages
    ]
    talk = conversation(*turns, tools=(WRITE,))
    return list(sequences_of(tokenizer, talk, use_sampled=True, options=options))


def targets(tokenizer, made):
    return [tokenizer.decode(one.token_ids[a:b]) for one in made for a, b in one.supervised]


def assert_each_turn_follows_its_prompt(tokenizer, messages, made, options=None):
    places = [n for n, message in enumerate(messages) if message.role == "assistant"]
    served = [
        encode(tokenizer, messages[:n], [WRITE], generation_prompt=True, options=options)
        for n in places
    ]
    assert [one.token_ids[:begin] for one in made for begin, _ in one.supervised] == served


@pytest.mark.parametrize("name", FAMILIES)
def test_calls_share_a_window_and_each_ends_where_a_server_stops(tokenizer_of, name):
    family, tokenizer = FAMILIES[name], tokenizer_of(name)
    messages = recorded(3, thinks=family.thinks)
    made = sequences(tokenizer, messages)
    # That template's first prompt ends with empty reasoning, which later prompts do not have.
    assert len(made) == (2 if name == "gemma4_v10" else 1)
    assert_each_turn_follows_its_prompt(tokenizer, messages, made)
    for n, text in enumerate(targets(tokenizer, made)):
        assert text.endswith(family.stop)
        assert (WRITE.name in text, "Wrote" in text) == (True, False)
        assert (f"Step {n} is next." in text) == family.thinks
        assert family.thinks or "<think>" not in text


@pytest.mark.parametrize(
    ("name", "written", "sampled"),
    [
        ("qwen3", "</think>\n\n", "</think>"),
        ("qwen3", '": ', '":'),
        ("qwen3_6", "</think>\n\n", "</think>"),
        ("qwen3_5_think", "True", "true"),
        ("glm4moe", "\n<arg", "<arg"),
    ],
)
def test_thirty_turns_make_one_window_however_a_server_spelt_them(
    tokenizer_of, name, written, sampled
):
    tokenizer, messages = tokenizer_of(name), recorded(30, thinks=True)
    (right,) = sequences(tokenizer, messages)
    replies = targets(tokenizer, [right])
    assert len(replies) == 30
    assert written in replies[0]
    assert sequences(tokenizer, messages, [t.replace(written, sampled) for t in replies]) == [right]


@pytest.mark.parametrize(
    ("name", "stop"), [("qwen3", "<|im_end|>"), ("glm4moe", "<|user|>"), ("gptoss", "<|return|>")]
)
def test_a_template_that_drops_reasoning_after_a_question_begins_a_window(tokenizer_of, name, stop):
    answer = Message(role="assistant", reasoning="It is done.", content="Done.")
    tokenizer, first = tokenizer_of(name), recorded(2, thinks=True)
    messages = [*first, answer, Message(role="user", content="Again."), *first[2:]]
    made = sequences(tokenizer, messages)
    assert [len(one.supervised) for one in made] == [3, 2]
    assert_each_turn_follows_its_prompt(tokenizer, messages, made)
    assert "It is done." in targets(tokenizer, made)[2]
    assert targets(tokenizer, made)[2].endswith(f"Done.{stop}")


@pytest.mark.parametrize(
    ("name", "thinks"), [("qwen3_5_nothink", True), ("qwen3_6", False), ("gemma4_v10", True)]
)
def test_turns_are_trained_with_thinking_as_it_was_served(tokenizer_of, name, thinks):
    tokenizer, messages = tokenizer_of(name), recorded(3, thinks=thinks)
    options = {"enable_thinking": thinks}
    made = sequences(tokenizer, messages, options=options)
    assert len(made) == 1
    assert_each_turn_follows_its_prompt(tokenizer, messages, made, options)
    assert all(("is next." in text) == thinks for text in targets(tokenizer, made))
    assert thinks or not any("</think>" in text for text in targets(tokenizer, made))


@pytest.mark.parametrize("name", [n for n in FAMILIES if FAMILIES[n].tool == "hermes"])
def test_the_embedded_engine_samples_the_form_that_is_trained(tokenizer_of, name):
    tokenizer, messages = tokenizer_of(name), recorded(1, thinks=FAMILIES[name].thinks)
    form, said = TurnForm.of(tokenizer), messages[2]
    before, between, after = form.call
    call = before + WRITE.name + between + said.tool_calls[0].arguments + after
    sampled = f"{form.opening}{said.reasoning}{form.closing}{call}<|im_end|>"
    assert targets(tokenizer, sequences(tokenizer, messages)) == [sampled]
