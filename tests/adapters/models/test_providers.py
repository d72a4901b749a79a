"""Each provider's habits, on scripted servers that refuse what its documentation says it does."""

import json
from dataclasses import replace

import pytest

from massloop.adapters.models.port import ContextOverflowError, RefusedInputError
from massloop.adapters.models.schemas import portable
from massloop.adapters.models.server.providers.registry import provider_name
from massloop.adapters.models.structured import choice, record, text
from massloop.domain.conversation import Message, Tool
from massloop.domain.settings import ModelSettings
from massloop.errors import FatalError
from tests.support.jobs import ASK
from tests.support.openai_server import OpenAIServer, Raw, Refusal, in_turn, tool_call

TOOL = Tool(name="write", description="Write.", parameters=record(path=text(9)))
CALL = replace(ASK, messages=(Message(role="system", content="Be brief."), *ASK.messages))
CALL = replace(CALL, tools=(TOOL,))
VERDICT = replace(ASK, schema=record(winner=choice("AB")))
NO_EFFORT = Refusal(
    400,
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. To use "
    "function tools, use /v1/responses or set reasoning_effort to 'none'.",
)


async def two_turns(model, *_):
    first = await model.chat(CALL)
    result = Message(role="tool", content="Done.", tool_call_id=first.message.tool_calls[0].id)
    await model.chat(replace(CALL, messages=(*CALL.messages, first.message, result)))
    return first


def recording(sent, answer):
    return lambda body: sent.append(body) or answer


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("eu.api.openai.com", "openai"),
        ("team.openai.azure.com", "azure"),
        ("api.anthropic.com", "anthropic"),
        ("generativelanguage.googleapis.com", "gemini"),
        ("api.deepseek.com", "deepseek"),
        ("openrouter.ai", "openrouter"),
        ("api.anthropic.com.example", None),
    ],
)
def test_a_provider_is_known_by_its_host_with_no_call(host, name):
    assert provider_name(ModelSettings(name="m", url=f"https://{host}/v1")) == name


def test_extra_fields_win_and_null_leaves_one_out(use):
    server = in_turn("ok")
    use(server, extra_body={"reasoning_effort": "low", "top_p": 1, "seed": None})
    sent = server.requests[0]
    assert (sent["reasoning_effort"], sent["top_p"], "seed" in sent) == ("low", 1, False)


def test_an_extra_field_that_is_refused_is_named_and_never_dropped(use):
    server = OpenAIServer(lambda _: Refusal(400, "Unsupported value: 'verbosity'"))
    with pytest.raises(FatalError, match=r"Change verbosity in model\.extra_body"):
        use(server, extra_body={"verbosity": "none"})


@pytest.mark.parametrize("body", [{"model": "x"}, {"max_tokens": 9}, {"a": [{"API-Key": "x"}]}])
def test_extra_fields_cannot_pass_the_mandate_or_the_budget_or_log_a_key(body):
    with pytest.raises(ValueError, match=r"set for each request|it is logged"):
        ModelSettings(name="m", url="http://127.0.0.1:1/v1", extra_body=body)


def test_a_template_option_that_would_read_as_its_opposite_is_refused():
    body = {"chat_template_kwargs": {"enable_thinking": "no"}}
    with pytest.raises(ValueError, match="write enable_thinking: false"):
        ModelSettings(name="m", url="http://127.0.0.1:1/v1", extra_body=body)


def test_strict_is_sent_where_the_schema_allows_it_and_never_into_a_template(use):
    loose = replace(ASK, schema={"type": "object", "properties": {"a": {"type": "string"}}})

    async def each(model, *_):
        for request in (VERDICT, loose, CALL):
            await model.chat(request)

    for provider, on_tools in (("openai", True), ("vllm", False)):
        use(server := OpenAIServer(lambda _: ""), each, provider=provider)
        strict, other = (sent["response_format"]["json_schema"] for sent in server.requests[:2])
        assert (strict["strict"], "strict" in other) == (True, False)
        assert ("strict" in server.requests[2]["tools"][0]["function"]) == on_tools


def test_behind_a_gateway_a_model_that_wants_no_effort_with_tools_gets_none(use):
    def script(sent):
        return tool_call("write") if sent.get("reasoning_effort") == "none" else NO_EFFORT

    use(server := OpenAIServer(script), two_turns)
    assert len(server.requests) == 3


def test_openai_reasons_beside_tools_through_responses_and_gets_its_reasoning_back(use):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
    call = {"type": "function_call", "call_id": "c1", "name": "write", "arguments": "{}"}
    usage = {"input_tokens": 90, "output_tokens": 9, "input_tokens_details": {"cached_tokens": 64}}
    sent, answer = [], {"output": [thought, call], "usage": usage, "error": None}
    server = in_turn(NO_EFFORT, routes={"/v1/responses": recording(sent, answer)})
    first = use(server, two_turns, provider="openai", extra_body={"reasoning_effort": "low"})
    assert (first.input_tokens, first.cached_tokens) == (90, 64)
    result = {"type": "function_call_output", "call_id": "c1", "output": "Done."}
    assert sent[1]["input"][2:] == [thought, call, result]
    expected = {"reasoning": {"effort": "low"}, "max_output_tokens": 500, "store": False}
    assert expected.items() <= sent[1].items()
    assert sent[0]["prompt_cache_key"] == sent[1]["prompt_cache_key"]
    assert not sent[1].keys() & {"seed", "messages", "reasoning_effort", "return_token_ids"}


def claude(*blocks, stop="end_turn"):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 25}
    return {"content": blocks, "stop_reason": stop, "usage": usage | {"output_tokens": 9}}


def test_claude_gets_its_own_api_its_signed_thinking_and_a_cache_mark(use, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "made-up-key")
    thought = {"type": "thinking", "thinking": "So.", "signature": "c2ln"}
    call = {"type": "tool_use", "id": "t1", "name": "write", "input": {"path": "a"}}
    sent = []
    server = in_turn(routes={"/v1/messages": recording(sent, claude(thought, call))})
    first = use(server, two_turns, provider="anthropic", api_key_env="TEST_KEY")
    assert (first.message.content, first.message.reasoning) == ("", "So.")
    assert (first.input_tokens, first.cached_tokens, first.cache_write_tokens) == (100, 70, 25)
    headers = server.headers[-1]
    assert (headers["x-api-key"], headers["authorization"]) == ("made-up-key", None)
    assert set(sent[1]) == {
        "model",
        "max_tokens",
        "temperature",
        "system",
        "messages",
        "tools",
        "tool_choice",
    }
    _, reply, result = sent[1]["messages"]
    assert reply["content"] == [thought, call]
    assert {"tool_use_id", "cache_control"} <= result["content"][0].keys()
    assert "maxLength" not in json.dumps(sent[1]["tools"][0]["input_schema"])


def test_claude_stores_only_a_prefix_that_it_has_been_sent_before(use):
    async def rows(model, *_):
        for row in ("One.", "Two."):
            messages = (CALL.messages[0], Message(role="user", content=row))
            await model.chat(replace(VERDICT, messages=messages))

    sent, answer = [], claude({"type": "text", "text": '{"winner": "A"}'})
    use(in_turn(routes={"/v1/messages": recording(sent, answer)}), rows, provider="anthropic")
    assert [json.dumps(one).count("cache_control") for one in sent] == [0, 1]
    assert "cache_control" in sent[1]["system"][0]
    assert sent[0]["output_config"]["format"]["schema"] == VERDICT.schema


def test_claude_is_asked_for_fewer_tokens_and_its_refusal_is_the_tasks_own(use):
    def messages(body):
        words = "max_tokens: 500 > 200, which is the maximum allowed number of output tokens"
        return Refusal(400, words) if body["max_tokens"] > 200 else claude(stop="refusal")

    with pytest.raises(RefusedInputError):
        use(in_turn(routes={"/v1/messages": messages}), provider="anthropic")


@pytest.mark.parametrize(("limit", "budget"), [(16, None), (4_000, 2_000), (9_000, 8_000)])
def test_claudes_budget_for_thinking_stays_below_the_limit(use, limit, budget):
    sent, answer = [], claude({"type": "text", "text": "ok"})
    server = in_turn(routes={"/v1/messages": recording(sent, answer)})
    extra = {"thinking": {"type": "enabled", "budget_tokens": 8_000}}
    use(server, replace(ASK, max_tokens=limit), provider="anthropic", extra_body=extra)
    assert sent[0].get("thinking", {}).get("budget_tokens") == budget


def test_a_schema_with_only_basic_keywords_keeps_what_it_refers_to():
    schema = {"$ref": "#/definitions/path", "definitions": {"path": text(9)}}
    path = {"type": "string", "description": "At most 9 characters."}
    assert portable(schema) == schema | {"definitions": {"path": path}}


def test_deepseek_gets_its_schema_in_the_prompt_and_openrouter_cuts_nothing(use):
    use(server := in_turn('{"winner": "A"}'), VERDICT, provider="deepseek")
    (asked,) = server.requests[0]["messages"]
    assert server.requests[0]["response_format"] == {"type": "json_object"}
    assert json.dumps(VERDICT.schema) in asked["content"]
    use(server := in_turn("ok", model="a/claude"), CALL, provider="openrouter", name="a/claude")
    assert server.requests[0]["plugins"] == [{"id": "context-compression", "enabled": False}]
    assert "cache_control" in server.requests[0]["messages"][-1]["content"][0]


def test_a_template_with_no_system_role_gets_one_message(use):
    refusal = Refusal(400, "System role not supported")
    server = OpenAIServer(lambda sent: refusal if "system" in str(sent["messages"]) else "ok")
    use(server, CALL)
    assert server.requests[-1]["messages"] == [{"role": "user", "content": "Be brief.\n\nGo."}]


def ollama(chat, parameters=""):
    about = {"general.architecture": "llama", "llama.context_length": 131_072}
    routes = {
        "/v1/models": lambda _: {"data": [{"id": "scripted:latest", "owned_by": "library"}]},
        "/api/version": lambda _: {"version": "0.24.0"},
        "/api/show": lambda _: {"model_info": about, "parameters": parameters},
        "/api/chat": chat,
    }
    return in_turn(routes=routes)


@pytest.mark.parametrize(
    ("parameters", "given", "context"),
    [("", None, 32_768), ("num_ctx    8192", None, 8_192), ("", 10**6, 131_072)],
)
def test_ollama_is_told_its_context_and_not_to_cut(use, parameters, given, context):
    sent, full = [], Raw({"error": "the input length exceeds the context length"}, 400)
    with pytest.raises(ContextOverflowError):
        use(ollama(recording(sent, full), parameters), context_tokens=given)
    (asked,) = sent
    assert (asked["options"]["num_ctx"], asked["truncate"], asked["shift"]) == (
        context,
        False,
        False,
    )


def test_where_a_call_cannot_be_forced_prose_is_followed_by_a_call_held_to_a_schema(use):
    written = {"content": '{"name": "write", "arguments": {"path": "a"}}'}
    sent, prose = [], Message(role="assistant", content="Gladly.")
    server = ollama(recording(sent, {"message": written, "done_reason": "stop"}))
    reply = use(server, replace(CALL, messages=(*CALL.messages, prose, *ASK.messages)))
    (call,) = reply.message.tool_calls
    assert (call.name, call.arguments, reply.message.content) == ("write", '{"path": "a"}', "")
    assert sent[0]["format"]["anyOf"][0]["properties"]["arguments"] == TOOL.parameters


def test_a_call_that_ollama_dropped_at_the_limit_is_not_taken_for_reasoning(use):
    reply = use(ollama(lambda _: {"message": {"content": ""}, "done_reason": "length"}), CALL)
    assert (reply.finish, reply.reasoned) == ("length", False)
