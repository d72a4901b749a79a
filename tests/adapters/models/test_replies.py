"""Legal replies, in each shape that a server sends."""

import json
from dataclasses import replace

import pytest

from massloop.adapters.models.port import RefusedInputError, Reply
from massloop.adapters.models.server.completion import NoCompletionError, read_reply
from massloop.adapters.models.server.reasoning import split_reasoning
from massloop.adapters.models.structured import UnusableAnswerError, parse_answer
from massloop.domain.conversation import Message, ToolCall
from massloop_executor import replies
from tests.support.jobs import ASK
from tests.support.openai_server import OpenAIServer, Refusal, in_turn

DRAFT, FINAL = '```json\n{"winner": "A"}\n```', '{"winner": "B"}'


def read(message, ending="stop", usage=None, **choice):
    answer = {"choices": [{"message": message, "finish_reason": ending, **choice}], "usage": usage}
    return read_reply(answer, {"response_format": {}}, 0)


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    "message",
    [
        {"content": f"<think>\n{DRAFT}\n</think>\n\n{FINAL}"},
        {"content": f"\n<think>{DRAFT} </think>{FINAL}"},
        {"content": f"{DRAFT}\n</think>\n\n{FINAL}"},
        {"content": f"{DRAFT}</think>{FINAL}"},
        {"content": f"<think>Is `</think>` in it? {DRAFT}</think>{FINAL}"},
        {"content": f"<think></think><think>{DRAFT}</think>{FINAL}"},
        {"content": f"<thinking>{DRAFT}</thinking>{FINAL}"},
        {"content": f"<thought>{DRAFT}</thought>{FINAL}"},
        {"content": f"[THINK]{DRAFT}[/THINK]{FINAL}"},
        {"content": f"<|channel>thought\n{DRAFT}<channel|>{FINAL}"},
        {
            "content": f"<|channel|>analysis<|message|>{DRAFT}<|end|><|start|>assistant"
            f"<|channel|>final<|message|>{FINAL}<|return|>"
        },
        {
            "content": f"<|channel|>analysis<|message|>{DRAFT}<|end|><|start|>assistant"
            f"<|channel|>final <|constrain|>json<|message|>{FINAL}"
        },
        {"content": f"analysisWe compare. {DRAFT}assistantfinal{FINAL}"},
        {"content": f"<mm:think>{DRAFT}</mm:think>{FINAL}"},
        {"content": f"Let me see.\n<think>{DRAFT}</think>\n{FINAL}"},
        {"content": [{"type": "thinking", "thinking": [text(DRAFT)]}, text(FINAL)]},
        {"content": [{"type": "thinking", "thinking": DRAFT}, text(FINAL[:5]), FINAL[5:]]},
        {"content": [{"type": "reasoning", "summary": [text(DRAFT)]}, text(FINAL)]},
        {"content": [{"text": DRAFT, "thought": True}, {"text": FINAL}]},
        {"content": text(FINAL), "reasoning": {"content": DRAFT}},
        {"content": FINAL, "reasoning_details": [{"type": "reasoning.text", "text": DRAFT}]},
    ],
)
def test_a_draft_in_the_reasoning_is_never_the_answer(message):
    reply = read(message)
    assert (reply.message.content, parse_answer(reply)) == (FINAL, {"winner": "B"})
    assert DRAFT in reply.message.reasoning
    assert reply.reasoned


def test_reasoning_that_never_ends_leaves_no_answer():
    reply = read({"content": f"<think>{DRAFT}"})
    assert (reply.message.content, reply.message.reasoning) == ("", DRAFT)


@pytest.mark.parametrize(
    "answer",
    [
        "Close it with </think> and go on.",
        "Qwen writes <think>so</think> first.",
        '{"reasons": "it left a stray</think>", "winner": "B"}',
        "<reasoning>As asked.</reasoning><answer>7</answer>",
        "analysis of the data shows a rise.",
        "It writes:\n<think>so</think>\nand goes on.",
    ],
)
def test_an_answer_that_speaks_of_the_tags_stays_whole(answer):
    assert split_reasoning(answer, structured=False) == ("", answer)


def test_an_object_is_never_taken_for_the_words_before_reasoning():
    assert parse_answer(read({"content": f"{FINAL}\n<think>Done.</think>"})) == {"winner": "B"}


def test_words_before_a_tag_are_the_answer_of_a_model_that_has_tools():
    answer = "Seven.\n<reasoning>As asked.</reasoning>"
    assert split_reasoning(answer, structured=True) == ("", answer)


def test_a_reply_under_the_name_of_a_streams_piece_is_read():
    assert read(None, delta={"content": "A"}).message.content == "A"


def said(content):
    return Reply(Message(role="assistant", content=content), "stop", "m", 1, 1)


@pytest.mark.parametrize("content", [f"Verdict: {FINAL}", f"```JSON\n{FINAL}\n```\nSo {{B}} wins."])
def test_one_object_among_words_is_read(content):
    assert parse_answer(said(content)) == {"winner": "B"}


@pytest.mark.parametrize(
    "content",
    [f"{DRAFT}\nNo.\n{FINAL}", f'{DRAFT}\n{{"winner": "B', f'{{"a": {FINAL},', f"[{FINAL}]"],
)
def test_an_object_is_not_picked_from_several_or_from_a_broken_one(content):
    with pytest.raises(UnusableAnswerError):
        parse_answer(said(content))


@pytest.mark.parametrize(
    "message",
    [
        {"tool_calls": [{"id": 7, "function": {"name": "f", "arguments": {}}}]},
        {"tool_calls": [{"function": {"name": "f", "arguments": ""}}], "content": []},
        {"tool_calls": [{"name": "f", "arguments": None}], "refusal": None},
        {"function_call": {"name": "f", "arguments": "{}"}, "tool_calls": None},
    ],
)
def test_a_call_is_read_in_any_shape(message):
    (call,) = read(message).message.tool_calls
    assert (call.name, call.arguments) == ("f", "{}")


@pytest.mark.parametrize("scored", [[], {"content": [{"token": "A", "logprob": None}]}, {"x": 1}])
def test_probabilities_that_cannot_be_read_cost_only_themselves(scored):
    reply = read({"content": "A"}, logprobs=scored)
    assert (reply.message.content, reply.tokens) == ("A", ())


@pytest.mark.parametrize("ending", ["length", "MAX_TOKENS", "max_output_tokens", "model_length"])
def test_a_cut_is_known_by_any_name_and_with_no_message(ending):
    reply = read(None, ending)
    assert (reply.finish, reply.reasoned) == ("length", True)


def test_reasoning_that_is_only_in_the_total_is_charged():
    usage = {"prompt_tokens": 10.0, "completion_tokens": 2, "total_tokens": 512}
    reply = read({"content": "A"}, usage=usage)
    assert (reply.input_tokens, reply.output_tokens, reply.reasoned) == (10, 502, True)


@pytest.mark.parametrize(
    ("message", "ending"),
    [
        ({"content": "Half a"}, "content_filter"),
        (None, "content_filter: RECITATION"),
        ({"content": None, "refusal": "I cannot help with that."}, "stop"),
    ],
)
def test_a_filtered_reply_is_no_answer_and_is_paid_for(message, ending):
    with pytest.raises(RefusedInputError) as caught:
        read(message, ending, {"prompt_tokens": 9, "completion_tokens": 3})
    assert (caught.value.usage.input_tokens, caught.value.usage.output_tokens) == (9, 3)


def test_a_malformed_call_is_the_models_fault_and_no_filters():
    assert read(None, "function_call_filter: MALFORMED_FUNCTION_CALL").problem


@pytest.mark.parametrize("answer", ["<html>", {"choices": []}, {"choices": [{"text": "a"}]}, None])
def test_what_is_no_completion_is_not_read_as_an_empty_one(answer):
    with pytest.raises(NoCompletionError):
        read_reply(answer, {}, 0)


@pytest.mark.parametrize("prepare", [replies.cleaned, replies.sendable])
def test_what_a_server_signed_goes_back_unchanged_even_with_an_unusable_call(use, prepare):
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    details = {"reasoning_details": [{"type": "reasoning.text", "text": "<|a|>", "signature": "x"}]}
    call = {"id": "1", "function": {"name": "f", "arguments": "{"}, **signed}
    server = in_turn({"tool_calls": [call], "reasoning_content": "So.", **details}, "ok")

    async def two_turns(model, *_):
        first = prepare((await model.chat(ASK)).message)
        await model.chat(replace(ASK, messages=(Message.model_validate_json(first.to_json()),)))

    use(server, two_turns)
    (sent,) = server.requests[1]["messages"]
    assert signed.items() <= sent["tool_calls"][0].items()
    assert (details | {"reasoning_content": "So."}).items() <= sent.items()


@pytest.mark.parametrize(
    ("field", "words"),
    [
        ("thought_signature", "Function call is missing a thought_signature in functionCall parts"),
        ("reasoning_content", "The `reasoning_content` in the thinking mode must be passed back"),
    ],
)
def test_an_exemplars_call_gets_what_the_server_wants_of_every_call(use, field, words):
    shown = Message(role="assistant", tool_calls=(ToolCall(id="1", name="f", arguments="{}"),))
    server = OpenAIServer(lambda sent: "ok" if field in json.dumps(sent) else Refusal(400, words))
    assert use(server, replace(ASK, messages=(shown,))).message.content == "ok"
    assert len(server.requests) == 2
