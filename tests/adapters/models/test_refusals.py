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
        (200, error("Your input was flagged by moderation"), "filter"),
        (
            200,
            {"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}},
            "account",
        ),
        (200, {"success": False, "msg": "Prompt exceeds max length"}, "overflow"),
        (200, {"detail": "Rate limit reached"}, "rate"),
        (200, {"code": 400, "message": "Unknown model"}, "model"),
        (500, error("Context size has been exceeded."), "rate"),
        (404, error("No endpoints found that support the provided 'tool_choice' value"), "request"),
        (404, error("No endpoints available matching your guardrail restrictions"), "model"),
        (403, "<!DOCTYPE html><html>Blocked.<script>key = 1</script></html>", "request"),
        (400, error("Your request exceeded model token limit: 8192"), "overflow"),
        (400, error("Range of input length should be [1, 30720]"), "overflow"),
        (400, error("too many tokens: the prompt must be under 4081"), "overflow"),
        (429, error("Too many tokens, please wait before trying again"), "rate"),
        (400, error("Range of max_tokens should be [1, 8192]"), "output_limit"),
        (
            400,
            error("maxOutputTokens is 17408 but the supported range ends at 8193"),
            "output_limit",
        ),
        (400, error("Requests with max_tokens > 4096 must have stream=true"), "output_limit"),
        (
            400,
            error("context length is 8192 (99 of text input, 9000 in the output)"),
            "output_limit",
        ),
        (400, error("ChatCompletionRequest.stop takes at most 4 items"), "request"),
    ],
)
def test_an_error_is_classed_by_its_cause(status, body, cause):
    assert refusal_in(status, body, {}).cause == cause


def test_a_reply_that_speaks_of_errors_is_none():
    reply = {"error": None, "choices": [{"message": {"content": "rate limit: content_filter"}}]}
    assert refusal_in(200, reply, {}) is None
    assert refusal_in(200, reply | {"base_resp": {"status_code": 0}, "msg": "ok"}, {}) is None


@pytest.mark.parametrize("task", ["insufficient balance", "context window", "content_filter"])
def test_what_an_error_quotes_of_a_task_or_a_reply_is_not_its_cause(task):
    fault = {"loc": ["body", "reasoning"], "input": task, "msg": "Extra inputs are not permitted"}
    for body in ({"detail": [fault]}, {"message": {"detail": [fault]}}, error(str([fault]))):
        refusal = refusal_in(422, body, {})
        assert (refusal.cause, task in refusal.reason) == ("request", False)
        assert "reasoning" in refusal.reason
    assert refusal_in(500, error(f"error parsing tool call: {task}"), {}).cause == "broken_reply"


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "60"}, error("x"), 60),
        ({"retry-after-ms": "1500", "retry-after": "2"}, error("x"), 1.5),
        ({"retry-after": "Thu, 01 Jan 1970 00:00:00 GMT"}, error("x"), 0),
        ({"retry-after": "inf"}, error("Please try again in 1m2.5s."), 62.5),
        ({}, error("Please try again in 20ms"), 0.02),
        ({}, error("Please try again in 1h2m3s"), 3_723),
        ({}, error("Please retry after 2 minutes"), 120),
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


def test_an_error_in_a_200_for_the_list_of_models_is_no_outage(use):
    lacks = {"/v1/models": lambda _: {"code": 500, "msg": "404 NOT_FOUND", "success": False}}
    assert use(in_turn("ok", routes=lacks)).message.content == "ok"


def test_the_models_own_broken_call_is_a_reply_and_is_not_sent_again(use):
    server = in_turn(Refusal(500, "Failed to parse tool call arguments as JSON"))
    assert "Failed to parse" in use(server).problem


@pytest.mark.parametrize("status", [400, 403, 451, 500, 502])
def test_one_prompt_that_always_fails_is_told_from_a_server_that_does(use, pauses, status):
    async def both(model, *_):
        with pytest.raises(RefusedInputError, match="E1027") as caught:
            await model.chat(asking("knives"))
        assert caught.value.usage.input_tokens == 100
        await model.chat(ASK)

    server = OpenAIServer(lambda sent: Refusal(status, "E1027") if "knives" in str(sent) else "ok")
    use(server, both)
    assert server.requests[-1]["return_token_ids"]
    with pytest.raises(OutageError if status >= 500 else FatalError, match="E1027"):
        use(OpenAIServer(lambda _: Refusal(status, "E1027")))


def test_one_prompt_that_gets_no_choices_is_told_from_a_server_that_gives_none(use):
    nothing = Raw({"object": "chat.completion", "choices": []})
    with pytest.raises(RefusedInputError, match="no reply"):
        use(OpenAIServer(lambda sent: nothing if "Go." in str(sent) else "ok"))
    with pytest.raises(OutageError, match="not a chat completion"):
        use(OpenAIServer(lambda _: nothing))
    assert use(in_turn(nothing, "Hi", "ok")).message.content == "ok"


def test_a_task_is_not_blamed_for_a_limit_that_is_refused_in_unknown_words(use):
    def limited(sent):
        return Refusal(400, "E1210") if ASK.max_tokens in sent.values() else "ok"

    with pytest.raises(FatalError, match="E1210"):
        use(OpenAIServer(limited))


def test_an_extra_field_is_not_blamed_for_one_task(use):
    refusal = Refusal(400, "The provider would not take it")
    server = OpenAIServer(lambda sent: refusal if "Go." in str(sent) else "ok")
    with pytest.raises(RefusedInputError):
        use(server, extra_body={"provider": {"sort": "price"}})


def test_a_limit_that_counts_towards_a_minutes_tokens_is_lowered_once(use):
    def minute(sent):
        asked = sent["max_tokens"] + 100 * len(sent["messages"][0]["content"])
        words = f"Request too large on tokens per min (TPM): Limit 600, Requested {asked}."
        return Refusal(429, words) if asked > 600 else "ok"

    assert use(server := OpenAIServer(minute)).message.content == "ok"
    assert [sent["max_tokens"] for sent in server.requests] == [500, 300]
    with pytest.raises(ContextOverflowError):
        use(OpenAIServer(minute), asking("Too long."))


def test_the_shortest_reply_is_never_asked_for_with_no_limit(use):
    server = OpenAIServer(lambda _: Refusal(400, "The range of max_tokens is [16, 8192]"))
    with pytest.raises(ContextOverflowError):
        use(server, replace(ASK, max_tokens=1))
    assert [sent.get("max_tokens") for sent in server.requests] == [1]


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
