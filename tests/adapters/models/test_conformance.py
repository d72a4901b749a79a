"""What massloop needs of a model server, tried on a real one.

MASSLOOP_TEST_SERVER is its URL, and MASSLOOP_TEST_PROVIDER is `model.provider`, if it needs one.

What only training needs is tried on vLLM alone. MASSLOOP_TEST_BASE is then the hub name or folder
of its weights, if the served name is not that, and it must be able to read the temporary folder.
"""

import asyncio
import json
import math
import os
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from massloop import Client
from massloop.adapters.artifacts.trees import put_tree
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.models.port import ContextOverflowError, Request
from massloop.adapters.models.probe import probe
from massloop.adapters.models.server.connection import Connection
from massloop.adapters.models.server.endpoint import Endpoint
from massloop.adapters.models.server.providers.compatible import Vllm
from massloop.adapters.models.structured import parse_answer
from massloop.adapters.models.template import encode, load_tokenizer
from massloop.domain.conversation import Message, Tool, ToolCall
from massloop.domain.names import served_name
from massloop.domain.schemas import violation
from massloop.domain.settings import ModelSettings
from tests.support.jobs import store_in
from tests.support.tiny_model import make_adapter

pytestmark = pytest.mark.server


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


SHORT = {"type": "string", "maxLength": 12}
VERDICT = record(reason=SHORT, winner={"enum": ["A", "B"]})
FINISH = record(report={"anyOf": [SHORT, VERDICT]})
TOOLS = (
    Tool(name="write_file", description="Write.", parameters=record(path=SHORT, content=SHORT)),
    Tool(name="finish", description="End your turn.", parameters=FINISH),
)


def ask(text="Write the word hello to a.txt.", max_tokens=1_000, seed=0, **fields):
    return Request((Message(role="user", content=text),), max_tokens, seed, **fields)


async def met(settings):
    """Its models, and its provider."""
    connection = Connection(settings, impatient=True)
    try:
        return await Endpoint(connection, "").served(), connection.provider
    finally:
        await connection.close()


@pytest.fixture(scope="module")
def settings():
    url, base = os.environ["MASSLOOP_TEST_SERVER"], os.environ.get("MASSLOOP_TEST_BASE")
    name = next(iter(asyncio.run(met(ModelSettings(name="any", url=url)))[0]))
    provider = os.environ.get("MASSLOOP_TEST_PROVIDER") or None
    return ModelSettings(name=name, url=url, base=base, top_k=20, provider=provider)


@pytest.fixture(scope="module")
def tokenizer(settings):
    if not isinstance(asyncio.run(met(settings))[1], Vllm):
        pytest.skip("only vLLM serves a generation that is trained")
    return load_tokenizer(settings.weights)


ON_VLLM = pytest.mark.usefixtures("tokenizer")


@pytest.fixture
def run(tmp_path, settings):
    """Runs `scenario(pool)`, or sends a list of requests to the base model."""

    async def main(scenario):
        pool = ModelPool(store_in(tmp_path), tmp_path / "cache")
        try:
            if callable(scenario):
                return await scenario(pool)
            return await asyncio.gather(*map(pool.open(settings).chat, scenario))
        finally:
            await pool.close()

    return lambda scenario: asyncio.run(main(scenario))


@ON_VLLM
def test_the_probe_finds_nothing_missing(settings):
    assert asyncio.run(probe(settings, training=True, deep=True)).warnings == ()


def test_a_call_meets_its_schema_and_is_sampled_as_the_template_renders_it(run, tokenizer):
    requests = [ask(seed=seed, tools=TOOLS, temperature=1) for seed in range(6)]
    schemas = {tool.name: tool.parameters for tool in TOOLS}
    for reply in run(requests):
        (call,) = reply.message.tool_calls
        assert not violation(schemas[call.name], json.loads(call.arguments))
        messages = (*requests[0].messages, reply.message)
        rendered = encode(tokenizer, messages, TOOLS, generation_prompt=False)
        turn = tokenizer.decode(rendered[reply.input_tokens :])
        assert turn.rstrip("\n") == tokenizer.decode(reply.token_ids)
        assert reply.output_tokens == len(reply.token_ids)


def test_the_server_reads_a_history_as_the_trainer_does(run, tokenizer):
    first = ask(tools=TOOLS)
    (reply,) = run([first])
    result = Message(role="tool", content="Done.", tool_call_id=reply.message.tool_calls[0].id)
    system = Message(role="system", content="Be brief.")
    messages = (system, *first.messages, reply.message, result)
    (second,) = run([replace(first, messages=messages)])
    assert second.input_tokens == len(encode(tokenizer, messages, TOOLS, generation_prompt=True))


@ON_VLLM
def test_a_verdict_meets_its_schema_and_has_probabilities(run):
    (reply,) = run([ask("Which is better, A or B?", schema=VERDICT, top_logprobs=5)])
    verdict = json.loads(reply.message.content)
    assert (reply.finish, violation(VERDICT, verdict)) == ("stop", "")
    assert "  " not in reply.message.content.replace(verdict["reason"], "")
    choice = [token for token in reply.tokens if token.text == verdict["winner"]][-1]
    assert 0 < sum(math.exp(choice.alternatives[side]) for side in "AB") <= 1.001


@ON_VLLM
def test_a_pattern_beside_a_length_costs_a_schema_none_of_its_bounds(run):
    name = {"type": "string", "maxLength": 4, "pattern": "^[a-z]{1,4}$"}
    schema = record(name=name, story={"type": "string", "maxLength": 3})
    (reply,) = run([ask("Tell a long story.", max_tokens=60, schema=schema)])
    assert violation(schema, json.loads(reply.message.content)) == ""


@ON_VLLM
def test_a_bounded_string_can_hold_lines_and_quotes(run):
    bounded = record(report={"type": "string", "maxLength": 8_000})
    tools = (Tool(name="finish", description="End.", parameters=bounded),)
    text = 'Say "hi"\nand go.'
    call = ToolCall(id="call12345", name="finish", arguments=json.dumps({"report": text}))
    question = Message(role="user", content=f"Finish with exactly this report: {text}")
    example = (question, Message(role="assistant", tool_calls=(call,)))
    (reply,) = run([Request((*example, *example, question), 1_000, 0, tools, temperature=0)])
    assert json.loads(reply.message.tool_calls[0].arguments) == {"report": text}


def test_a_verdict_can_be_read(run):
    schema = record(winner={"type": "string", "enum": ["A", "B"]})
    (reply,) = run([ask("Which is better, A or B?", 40, schema=schema, top_logprobs=5)])
    assert parse_answer(reply)["winner"] in ("A", "B")


def test_a_choice_is_one_of_those_listed(run):
    choices = ("teal_blue", "ochre?")
    for reply in run([ask(max_tokens=40, seed=seed, choices=choices) for seed in range(3)]):
        assert reply.message.content in choices


def test_a_history_with_a_call_and_its_result_is_read_whole(run):
    call = ToolCall(id="call12345", name="write_file", arguments='{"path": "a", "content": "b"}')
    first = ask(max_tokens=16, tools=TOOLS)
    result = Message(role="tool", content="1 2 " * 100, tool_call_id=call.id)
    history = (*first.messages, Message(role="assistant", tool_calls=(call,)), result)
    one, two = run([first, replace(first, messages=history)])
    assert two.input_tokens > one.input_tokens + 200


def test_a_list_passes_check_and_is_searched(settings, tmp_path):
    lines = (Path(__file__).parents[3] / "examples/tickets/tickets.csv").read_text()
    (tmp_path / "tickets.csv").write_text(lines)
    config = yaml.safe_load(
        (Path(__file__).parents[3] / "examples/tickets/massloop.yaml").read_text()
    )
    config["model"] = settings.model_dump(include={"name", "url", "provider"})
    config["tasks"]["sample"] = {"train": 12, "holdout": 6, "test": 12}
    config["search"] = {"max_tokens": 96, "race": {"heats": 1, "batch": 6, "candidates": 2}}
    config |= {"training": {"enabled": False}, "judge": {"max_tokens": 64}, "generations": 1}
    (tmp_path / "massloop.yaml").write_text(yaml.safe_dump(config))
    client = Client(tmp_path / "home")
    assert client.check(tmp_path).problems == []
    status = client.run(tmp_path)
    assert (status.stop_reason, status.result.tasks) == ("completed", 12)
    assert not {"failed_episodes", "invalid_proposals"} & {one.code for one in status.warnings}


def test_a_cut_reply_says_so(run):
    (reply,) = run([ask("Tell a long story.", max_tokens=4)])
    assert (reply.finish, reply.output_tokens) == ("length", 4)


@ON_VLLM
def test_a_schema_that_nothing_meets_does_not_stop_the_run(run):
    impossible = record(report={"type": "integer", "minimum": 2, "maximum": 1})
    tool = Tool(name="finish", description="End.", parameters=impossible)
    (reply,) = run([ask(max_tokens=40, tools=(tool,))])
    assert reply.token_ids


def test_an_overflow_is_typed_and_a_large_limit_is_not_one(run, settings):
    context = run(lambda pool: pool.open(settings).context_tokens())
    for size in (context, 10 * context):
        with pytest.raises(ContextOverflowError):
            run([ask("1 2 " * size)])
    (reply,) = run([ask(max_tokens=2 * context, schema=VERDICT)])
    assert reply.finish == "stop"


@ON_VLLM
def test_an_adapter_loads_changes_the_output_and_unloads(run, settings, tmp_path):
    folder = make_adapter(settings.weights, tmp_path / "lora", lora_alpha=1)
    digest = put_tree(store_in(tmp_path), folder)
    name = served_name(settings, digest)
    request = ask(max_tokens=1, top_logprobs=5, temperature=0)

    def distance(a, b):
        return math.dist(*(sorted(x.tokens[0].alternatives.values()) for x in (a, b)))

    async def scenario(pool):
        before, adapted, after = [
            await pool.open(settings, x).chat(request) for x in ("", digest, "")
        ]
        assert (before.model, adapted.model) == (settings.name, name)
        assert distance(before, adapted) > 0.01 + 3 * distance(before, after)
        # Unloaded behind the first pool's back, as by a restart.
        other = ModelPool(store_in(tmp_path), tmp_path / "cache")
        await other.unload(settings, digest)
        await other.close()
        assert name not in (await met(settings))[0]
        assert (await pool.open(settings, digest).chat(request)).model == name
        await pool.unload(settings, digest)

    run(scenario)


def test_a_reply_is_held_to_its_choices_as_plain_text(run, tokenizer):
    choices = ("teal_blue", "ochre?")
    for reply in run([ask(seed=seed, choices=choices, temperature=1) for seed in range(4)]):
        assert reply.message.content in choices
        assert tokenizer.decode(reply.token_ids, skip_special_tokens=True) == reply.message.content


@ON_VLLM
def test_likelihoods_are_those_of_the_embedded_engine(run, settings):
    messages = (
        Message(role="user", content="Name a fruit."),
        Message(role="assistant", content="An"),
    )
    request = Request(messages, 1, 0, continuations=(" apple", " iron bridge"))

    async def both(pool):
        models = (settings, ModelSettings(name=settings.weights))
        return [(await pool.open(each).chat(request)).likelihoods for each in models]

    served, embedded = run(both)
    assert served == pytest.approx(embedded, rel=0.05, abs=0.5)


@ON_VLLM
def test_a_message_that_is_left_open_is_continued(run):
    (reply,) = run([ask("Monday, Tuesday, Wednesday, Thursday,", 2, temperature=0, continues=True)])
    assert reply.message.content.startswith(" Friday")
