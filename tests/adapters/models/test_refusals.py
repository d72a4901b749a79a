"""Errors, in the words and with the statuses that servers give them."""

import asyncio
import threading
import time
from dataclasses import replace

import pytest

from massloop.adapters.models.meter import Meter, MeteredModel
from massloop.adapters.models.port import ContextOverflowError, RefusedInputError, Usage
from massloop.adapters.models.server import pacing
from massloop.adapters.models.server.refusals import refusal_in
from massloop.domain.conversation import Message
from massloop.errors import FatalError, OutageError
from tests.support.jobs import ASK
from tests.support.openai_server import OpenAIServer, Raw, Refusal, in_turn


def error(message, **more):
    return {"error": {"message": message, **more}}


def asking(text):
    return replace(ASK, messages=(Message(role="user", content=text),))


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (403, error("You are not allowed to request logprobs from this model"), "request"),
        (403, error("m requires moderation. Your input was flagged", code=403), "filter"),
        (400, error("x", innererror={"code": "ResponsibleAIPolicyViolation"}), "filter"),
        (400, error("Content Exists Risk"), "filter"),
        (502, error("Provider returned error", metadata={"raw": "PROHIBITED_CONTENT"}), "filter"),
        (503, error("The content filter service is down"), "busy"),
        (400, [error("API key not valid. Please pass a valid API key.")], "key"),
        (401, {"type": "error", **error("invalid x-api-key")}, "key"),
        (400, error("Your credit balance is too low to access the API"), "account"),
        (429, error("You exceeded your current quota", type="insufficient_quota"), "account"),
        (429, [error("You exceeded your current quota", status="RESOURCE_EXHAUSTED")], "rate"),
        (429, error("x", details=[{"quotaId": "GenerateRequestsPerDayPerProject"}]), "account"),
        (
            429,
            error("Request too large for m on tokens per min; cut the output tokens"),
            "overflow",
        ),
        (400, {"object": "error", "message": "exceeds the maximum allowed length"}, "overflow"),
        (400, error("Invalid max_tokens value, the valid range is [1, 8192]"), "output_limit"),
        (500, {"error": "error parsing tool call: raw='{', err=unexpected end"}, "broken_reply"),
        (500, error("Failed to parse tool call arguments as JSON"), "broken_reply"),
        (400, error("x", code="tool_use_failed"), "broken_reply"),
        (400, error("Not done because max_tokens or model output limit was reached"), "cut_off"),
        (404, error("The API deployment does not exist", code="DeploymentNotFound"), "model"),
        (529, error("Overloaded"), "busy"),
        (501, "Unsupported method", "request"),
        (200, error("The maximum context length is 4096 tokens", code=400), "overflow"),
        (200, error("Slow down", code="429"), "rate"),
        (200, {"choices": [{"finish_reason": "error", **error("Upstream died")}]}, "busy"),
    ],
)
def test_an_error_is_classed_by_its_cause(status, body, cause):
    assert refusal_in(status, body, {}).cause == cause


def test_a_reply_that_speaks_of_errors_is_none():
    reply = {"error": None, "choices": [{"message": {"content": "rate limit: content_filter"}}]}
    assert refusal_in(200, reply, {}) is None


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "60"}, error("x"), 60),
        ({"retry-after-ms": "1500", "retry-after": "2"}, error("x"), 1.5),
        ({"retry-after": "Thu, 01 Jan 1970 00:00:00 GMT"}, error("x"), 0),
        ({"retry-after": "inf"}, error("Please try again in 1m2.5s."), 62.5),
        ({}, error("Please try again in 20ms"), 0.02),
        ({}, [error("x", details=[{"retryDelay": "37s"}])], 37),
    ],
)
def test_the_wait_is_read_from_a_header_or_the_words(headers, body, seconds):
    assert refusal_in(429, body, headers).retry_after == seconds


@pytest.mark.parametrize("status", [429, 503])
def test_a_wait_of_a_minute_is_waited_whole(use, pauses, status):
    reply = use(in_turn(Refusal(status, headers={"Retry-After": 60}), "ok"))
    assert (reply.message.content, round(max(pauses))) == ("ok", 60)


def test_a_wait_past_the_outage_limit_stops_the_run_and_says_how_long(use):
    with pytest.raises(FatalError, match="wait of 7,200 s"):
        use(in_turn(Refusal(429, headers={"Retry-After": 7_200})))


def test_a_limit_that_never_lifts_is_an_outage(use, pauses):
    with pytest.raises(OutageError, match="rate limit"):
        use(OpenAIServer(lambda _: Refusal(429)))


def test_calls_slow_down_to_a_limit_on_how_many_are_in_flight(use, monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_PAUSE", 0.01)
    places = threading.Semaphore(4)

    def limited(_):
        if not places.acquire(blocking=False):
            return Refusal(429)
        time.sleep(0.02)
        places.release()
        return "ok"

    async def flood(model, *_):
        return await asyncio.gather(*(model.chat(ASK) for _ in range(48)))

    server = OpenAIServer(limited)
    assert {reply.message.content for reply in use(server, flood)} == {"ok"}
    assert len(server.requests) < 2.5 * 48


def test_a_call_that_is_called_off_in_the_queue_gives_up_its_place():
    async def scenario():
        pace = pacing.Pace()

        async def call():
            async with pace.turn():
                return "ran"

        async with pace.turn():
            pace.refused(time.monotonic(), 0.001)
            first, second = asyncio.create_task(call()), asyncio.create_task(call())
            await asyncio.sleep(0.05)
            assert not first.done()
        first.cancel()
        return await asyncio.wait_for(second, 30)

    assert asyncio.run(scenario()) == "ran"


def test_a_key_that_may_not_have_probabilities_or_the_list_still_chats(use):
    denied = Refusal(403, "You are not allowed to request logprobs from this model")
    scopes = {"/v1/models": lambda _: Refusal(401, "This key lacks the scope api.model.read")}
    server = OpenAIServer(lambda sent: denied if "logprobs" in sent else "ok", routes=scopes)
    assert use(server, replace(ASK, top_logprobs=5)).message.content == "ok"


def test_a_refusal_that_is_not_of_the_key_shows_its_words_and_no_part_of_the_key(use, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "made-up-7q9z")
    server = OpenAIServer(lambda _: Refusal(403, "Region not supported for mad****7q9z"))
    with pytest.raises(FatalError, match="Region not supported") as caught:
        use(server, api_key_env="TEST_KEY")
    assert "7q9z" not in str(caught.value)


def test_an_error_in_a_200_keeps_its_words(use, pauses):
    with pytest.raises(OutageError, match="Upstream died"):
        use(OpenAIServer(lambda _: Raw(error("Upstream died"))))


def test_the_models_own_broken_call_is_a_reply_and_is_not_sent_again(use):
    server = in_turn(Refusal(500, "Failed to parse tool call arguments as JSON"))
    assert "Failed to parse" in use(server).problem


@pytest.mark.parametrize("status", [400, 403, 451, 500])
def test_one_prompt_that_always_fails_is_told_from_a_server_that_does(use, pauses, status):
    async def both(model, *_):
        with pytest.raises(RefusedInputError, match="E1027") as caught:
            await model.chat(asking("knives"))
        assert caught.value.usage.input_tokens == 100
        await model.chat(ASK)

    server = OpenAIServer(lambda sent: Refusal(status, "E1027") if "knives" in str(sent) else "ok")
    use(server, both)
    assert server.requests[-1]["return_token_ids"]
    with pytest.raises(OutageError if status == 500 else FatalError, match="E1027"):
        use(OpenAIServer(lambda _: Refusal(status, "E1027")))


def counting(context):
    def script(sent):
        words = 5 + sum(len(message["content"].split()) for message in sent["messages"])
        return {"content": "ok", "usage": {"prompt_tokens": min(words, context)}}

    return OpenAIServer(script, context=None)


@pytest.mark.parametrize(("context", "words"), [(2_048, 2_100), (2_050, 9_000), (3_000, 9_000)])
def test_a_prompt_that_was_cut_in_silence_is_an_overflow(use, context, words):
    async def scenario(model, *_):
        with pytest.raises(ContextOverflowError, match=f"cuts prompts to {context:,}"):
            await model.chat(asking("word " * words))
        await model.chat(asking("word " * 1_000))
        return await model.context_tokens()

    assert use(counting(context), scenario) == context


def test_a_prompt_that_only_looks_cut_is_answered_and_the_doubt_is_paid_for(use):
    reply = use(counting(10**6), asking("word " * 2_043))
    assert (reply.input_tokens, reply.aside.input_tokens > 4_096) == (2_048, True)
    constant = OpenAIServer(lambda _: {"content": "ok", "usage": {"prompt_tokens": 1_024}})
    assert use(constant, asking("word " * 5_000)).message.content == "ok"


def test_a_server_that_gives_no_counts_is_never_taken_to_cut(use):
    async def lengths(model, *_):
        counts = [(await model.chat(asking("word " * n))).input_tokens for n in range(360, 390, 3)]
        assert any(abs(count - 512) < 8 for count in counts)
        return await model.context_tokens()

    assert use(OpenAIServer(lambda _: {"content": "ok", "usage": None}), lengths) == 32_768


def metered(*requests):
    async def scenario(model, *_):
        meter = Meter(Usage())
        return [await MeteredModel(model, None, meter).chat(one) for one in requests], meter.used

    return scenario


def thinks(sent):
    written = min(sent["max_tokens"], 3_000)
    usage = {"prompt_tokens": 1, "completion_tokens": written}
    if written < 3_000:
        return {"content": "", "finish_reason": "length", "usage": usage}
    return {"content": "B", "usage": usage}


def test_reasoning_that_uses_up_a_limit_gets_room_from_then_on(use):
    server, roomy = OpenAIServer(thinks), replace(ASK, reasoning_tokens=4_000)
    replies, used = use(server, metered(roomy, roomy, ASK))
    assert [reply.message.content for reply in replies] == ["B", "B", ""]
    assert [sent["max_tokens"] for sent in server.requests] == [500, 4_500, 4_500, 500]
    assert used.output_tokens == 7_000


def test_a_model_that_only_rambles_gets_no_more(use):
    server = in_turn({"content": "and so " * 9, "finish_reason": "length"})
    use(server, metered(replace(ASK, reasoning_tokens=4_000)))
    assert len(server.requests) == 1


def test_a_server_that_ignores_every_constraint_is_asked_in_words(use):
    def heeds_only_prompts(sent):
        return '{"answer": "bug"}' if "schema" in sent["messages"][-1]["content"] else "A bug."

    server, pick = OpenAIServer(heeds_only_prompts), replace(ASK, choices=("billing", "bug"))
    replies, _ = use(server, metered(pick, pick))
    assert ([one.message.content for one in replies], len(server.requests)) == (["bug"] * 2, 4)
