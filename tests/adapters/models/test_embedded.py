import asyncio
import json
import re

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, Gemma2Config

from massloop.adapters.artifacts.trees import put_tree
from massloop.adapters.models.embedded import network
from massloop.adapters.models.embedded.cores import Cores
from massloop.adapters.models.embedded.engine import EmbeddedModel, Engine
from massloop.adapters.models.embedded.grammar import Grammars
from massloop.adapters.models.embedded.request import Weights
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.models.port import ContextOverflowError, Request
from massloop.adapters.models.template import encode, encode_open, load_tokenizer
from massloop.domain.conversation import Message, Tool
from massloop.domain.schemas import violation
from massloop.domain.settings import ModelSettings
from massloop.errors import FatalError, OutageError
from tests.support.jobs import store_in
from tests.support.tiny_model import make_adapter, make_tiny_model

SHORT = {"type": "string", "maxLength": 6}
LETTERS = {"type": "string", "pattern": "^[a-z]+$", "minLength": 200}
REPORT = {"type": "object", "properties": {"pick": {"enum": ["A", "B"]}}, "required": ["pick"]}


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return Tool(name=name, description="Does it.", parameters=parameters)


TOOLS = (
    tool("write_file", path=SHORT, content=SHORT),
    tool("finish", report={"anyOf": [SHORT, REPORT]}),
)


def ask(text="Go.", max_tokens=12, seed=0, **fields):
    return Request((Message(role="user", content=text),), max_tokens, seed, **fields)


@pytest.fixture(autouse=True)
def exact_and_quick(monkeypatch):
    """float32 on any machine, and no second thread to wait for on a busy one."""
    monkeypatch.setattr(network, "_has_bfloat16", lambda _: False)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def run(tmp_path, plain_folder):
    """Runs `scenario(chat, engine)`, where `chat(request, adapter="")` asks the engine."""

    def run(scenario, folder=plain_folder, **fields):
        settings = ModelSettings(name=str(folder), **fields)
        engine = Engine(Weights(settings.name, None, settings.quantization), store_in(tmp_path))

        def chat(request, adapter=""):
            return EmbeddedModel(lambda: asyncio.sleep(0, engine), settings, adapter).chat(request)

        async def main():
            try:
                if callable(scenario):
                    return await scenario(chat, engine)
                return await asyncio.gather(*map(chat, scenario))
            finally:
                await engine.close()

        return asyncio.run(main())

    return run


def assert_is_the_plain_result(reply, request, model, tokenizer):
    """Greedy tokens and their log-probabilities, against one pass of Transformers with no cache."""
    prompt = encode(tokenizer, request.messages, (), generation_prompt=True)
    with torch.no_grad():
        logits = model(torch.tensor([[*prompt, *reply.token_ids]])).logits[0, len(prompt) - 1 : -1]
    others = [n for text, n in tokenizer.get_vocab().items() if not re.fullmatch("[a-z]+", text)]
    logits[:, others] = -torch.inf
    best = logits[1:].log_softmax(1).max(1)  # The first token is the opening quote.
    assert reply.input_tokens == len(prompt)
    assert reply.token_ids[1:] == tuple(best.indices.tolist())
    assert [t.logprob for t in reply.tokens[1:]] == pytest.approx(best.values.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("cache_tokens", "stored_as"), [(5_120, torch.bfloat16), (150, torch.float32)]
)
def test_a_mixed_batch_on_shared_prefixes_equals_the_plain_path(
    run, tmp_path, monkeypatch, cache_tokens, stored_as
):
    # Weights stored in 16 bits are packed, and the others are not.
    plain_folder = make_tiny_model(tmp_path / "base")
    stored = AutoModelForCausalLM.from_pretrained(plain_folder, dtype=stored_as)
    stored.float().save_pretrained(plain_folder)
    monkeypatch.setattr(network, "CACHE_BYTES", 0)
    # The small cache cannot hold them all, so sequences lose their slots and are computed again.
    monkeypatch.setitem(network.CACHE_TOKENS, "cpu", cache_tokens)
    monkeypatch.setitem(network.STEP_TOKENS, "cpu", 48)
    folder = make_adapter(plain_folder, tmp_path / "lora", alpha_pattern={"v_proj": 24})
    digest = put_tree(store_in(tmp_path), folder)
    endings = ["", "", "one", "one more", "x" * 40, "y" * 200]
    requests = [
        ask("the shared start " * 4 + end, schema=LETTERS, temperature=0, top_logprobs=1)
        for end in endings
    ]
    pairs = [(request, adapter) for request in requests for adapter in ("", digest)]

    async def twice(chat, _):
        return [await asyncio.gather(*(chat(*pair) for pair in pairs)) for _ in range(2)]

    rounds = run(twice, plain_folder)
    tokenizer = load_tokenizer(str(plain_folder))
    base, other = (AutoModelForCausalLM.from_pretrained(plain_folder) for _ in range(2))
    models = {"": base, digest: PeftModel.from_pretrained(other, folder)}
    for replies in rounds:
        for reply, (request, adapter) in zip(replies, pairs, strict=True):
            assert_is_the_plain_result(reply, request, models[adapter], tokenizer)
    with pytest.raises(AssertionError):
        assert_is_the_plain_result(rounds[0][1], requests[0], base, tokenizer)
    assert rounds[0][1].model == f"massloop-{digest[7:23]}"


def test_a_shared_prefix_is_computed_once(run):
    async def scenario(chat, engine):
        replies = await asyncio.gather(*(chat(ask("z" * 300 + end, 1)) for end in "abcdefgh"))
        assert engine.batch.network.computed_tokens < 1.2 * replies[0].input_tokens

    run(scenario)


def test_a_small_model_keeps_as_many_prefixes_as_fit_the_memory(run, monkeypatch):
    async def computed_again(chat, engine):
        for letter in "xyz":
            await chat(ask(letter * 100, 1))
        before = engine.batch.network.computed_tokens
        await chat(ask("x" * 100, 1))
        return engine.batch.network.computed_tokens - before

    monkeypatch.setitem(network.CACHE_TOKENS, "cpu", 150)
    assert run(computed_again) == 1
    monkeypatch.setattr(network, "CACHE_BYTES", 0)
    assert run(computed_again) > 100


def test_a_seed_gives_the_same_reply_alone_and_in_a_batch(run):
    together = run([ask(seed=seed) for seed in range(4)], temperature=1)
    assert run([ask(seed=2)], temperature=1)[0].token_ids == together[2].token_ids
    assert len({reply.token_ids for reply in together}) == 4


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0.001}])
def test_top_k_and_top_p_narrow_the_choice(run, narrow):
    sampled, greedy = run([ask(), ask(temperature=0)], temperature=2, **narrow)
    assert sampled.token_ids == greedy.token_ids


@pytest.mark.parametrize("which", ["plain_folder", "thinking_folder"])
def test_a_call_meets_its_schema_and_is_what_the_template_renders(run, request, which):
    folder = request.getfixturevalue(which)
    tokenizer = load_tokenizer(str(folder))
    requests = [ask(max_tokens=240, seed=seed, tools=TOOLS) for seed in range(8)]
    replies = run(requests, folder, temperature=2)
    schemas = {tool.name: tool.parameters for tool in TOOLS}
    for reply in replies:
        (call,) = reply.message.tool_calls
        assert not violation(schemas[call.name], json.loads(call.arguments))
        assert (reply.finish, reply.token_ids[-1]) == ("stop", tokenizer.eos_token_id)
        messages = (*requests[0].messages, reply.message)
        rendered = encode(tokenizer, messages, TOOLS, generation_prompt=False)
        assert tokenizer.decode(rendered[reply.input_tokens : -1]) == tokenizer.decode(
            reply.token_ids
        )
    assert {reply.message.tool_calls[0].name for reply in replies} == set(schemas)
    assert any(reply.message.reasoning for reply in replies) == (which == "thinking_folder")


def test_forced_tokens_cost_no_pass_and_a_choice_has_its_probabilities(run):
    async def scenario(chat, engine):
        await chat(ask(max_tokens=1))
        passes = []
        engine.batch.network._model.register_forward_hook(lambda *_: passes.append(1))
        reply = await chat(ask(max_tokens=50, schema=REPORT, top_logprobs=5))
        assert len(passes) <= 3 < 9 < reply.output_tokens
        return reply

    reply = run(scenario)
    assert "".join(token.text for token in reply.tokens) == reply.message.content
    (choice,) = (token for token in reply.tokens if token.text in "AB")
    assert json.loads(reply.message.content) == {"pick": choice.text}
    assert set(choice.alternatives) == {"A", "B"}
    assert float(torch.tensor([*choice.alternatives.values()]).exp().sum()) == pytest.approx(1)


def test_an_empty_reply_still_has_log_probabilities(run):
    async def scenario(chat, _):
        return await chat(ask(choices=("",), top_logprobs=5))

    reply = run(scenario)
    assert (reply.message.content, len(reply.tokens)) == ("", 1)


def test_a_schema_that_nothing_meets_is_left_to_the_gate(run):
    impossible = tool("finish", report={"type": "integer", "minimum": 2, "maximum": 1})
    (reply,) = run([ask(max_tokens=60, tools=(impossible,))])
    assert reply.output_tokens > 20


def test_a_cut_call_is_reported_as_cut(run):
    (reply,) = run([ask(max_tokens=5, tools=TOOLS)])
    assert (reply.finish, reply.output_tokens, reply.message.tool_calls) == ("length", 5, ())


def test_the_context_cuts_the_reply_and_then_refuses_the_prompt(run):
    (reply,) = run([ask("z" * 240, 999, schema=LETTERS)], context_tokens=256)
    assert (reply.finish, reply.input_tokens + reply.output_tokens) == ("length", 256)
    with pytest.raises(ContextOverflowError, match="256"):
        run([ask("z" * 260)], context_tokens=256)


ENDLESS = ask(max_tokens=4_000, schema={"type": "string", "minLength": 9_000})


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.001)


def test_a_request_joins_a_running_batch_and_a_cancelled_one_leaves(run):
    async def scenario(chat, engine):
        long = asyncio.create_task(chat(ENDLESS))
        await until(lambda: engine.batch and engine.batch.running)
        draft = engine.batch.running[0][1]
        await chat(ask())
        assert long.cancel()
        await until(lambda: not engine.batch.running)
        assert not draft.done

    run(scenario)


def test_closing_ends_what_is_running(run):
    async def scenario(chat, engine):
        long = asyncio.create_task(chat(ENDLESS))
        await until(lambda: engine.batch and engine.batch.running)
        await engine.close()
        await long

    with pytest.raises(OutageError):
        run(scenario)


def test_old_adapters_are_dropped_and_one_that_matches_nothing_is_refused(
    run, plain_folder, tmp_path
):
    folders = [make_adapter(plain_folder, tmp_path / f"lora{seed}", seed) for seed in range(3)]
    file = folders[2] / "adapter_model.safetensors"
    save_file({f"other.{key}": value for key, value in load_file(file).items()}, tmp_path / "new")
    (tmp_path / "new").replace(file)
    old, new, wrong = (put_tree(store_in(tmp_path), folder) for folder in folders)

    async def scenario(chat, engine):
        await chat(ask(), old)
        await chat(ask(), new)
        assert list(engine.batch.network.adapters.loaded) == [new]
        with pytest.raises(FatalError, match="matches no layer"):
            await chat(ask(), wrong)
        assert (await chat(ask())).output_tokens

    run(scenario)


def test_a_model_with_other_attention_is_sent_to_a_server(run, tmp_path):
    folder = make_tiny_model(tmp_path / "capped")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 8}
    AutoModelForCausalLM.from_config(Gemma2Config(vocab_size=320, **sizes)).save_pretrained(folder)
    with pytest.raises(FatalError, match="massloop serve model"):
        run([ask()], folder)


def test_the_pool_loads_late_and_silently_and_names_an_unknown_model(plain_folder, tmp_path, capfd):
    async def main():
        pool = ModelPool(store_in(tmp_path), tmp_path)
        missing = pool.open(ModelSettings(name=str(tmp_path / "missing")))
        with pytest.raises(FatalError, match="missing is neither a folder"):
            await missing.chat(ask())
        settings = ModelSettings(name=str(plain_folder))
        replies = [await pool.open(settings).chat(ask()) for _ in range(2)]
        await pool.close()
        return replies

    first, second = asyncio.run(main())
    assert first.waited_seconds > second.waited_seconds == 0
    assert capfd.readouterr().err == ""


def test_threads_give_way_on_a_busy_machine_and_come_back():
    cores = Cores(2)
    seen = []
    for started, cpu_seconds in [(0, 1.9), (1, 1.1), (2, 1.0), (60, 1.0)]:
        cores.note(started, started + 1, cpu_seconds)
        seen.append(cores.threads)
    assert seen == [2, 1, 1, 2]


def test_a_reply_is_one_of_its_choices_whatever_they_hold(run):
    choices = ("a", "ab", 'say "/(x|y)*/" \\', "café 😀", "<|im_end|>", "two\nlines")
    requests = [ask(max_tokens=40, seed=seed, choices=choices, temperature=2) for seed in range(60)]
    replies = run(requests, top_p=1)
    assert {reply.message.content for reply in replies} == set(choices)
    assert {reply.finish for reply in replies} == {"stop"}


OPEN = (Message(role="user", content="Go."), Message(role="assistant", content="It is:"))


@pytest.mark.parametrize("most", [3, 384])
def test_likelihoods_are_those_of_a_plain_forward_pass(
    run, plain_folder, tmp_path, monkeypatch, most
):
    monkeypatch.setattr(network, "SCORED_TOKENS", most)
    monkeypatch.setitem(network.STEP_TOKENS, "cpu", most + 4)
    texts, folder = (" one", " one more", " other <|im_end|>"), tmp_path / "adapter"
    adapter = put_tree(store_in(tmp_path), make_adapter(plain_folder, folder))

    async def scenario(chat, engine):
        await chat(Request(OPEN[:1], 2, 0))  # What is cached has no logits.
        scoring = Request(OPEN, 1, 0, continuations=texts)
        *replies, _ = await asyncio.gather(chat(scoring), chat(scoring, adapter), chat(ask()))
        computed = engine.batch.network.computed_tokens
        assert (await chat(scoring)).likelihoods == replies[0].likelihoods
        assert engine.batch.network.computed_tokens == computed
        return [reply.likelihoods for reply in replies]

    def plain(model):
        tokenizer = load_tokenizer(str(plain_folder))
        start = len(encode_open(tokenizer, OPEN))
        for text in texts:
            whole = (OPEN[0], Message(role="assistant", content=OPEN[1].content + text))
            tokens = torch.tensor(encode_open(tokenizer, whole))
            assert (tokens == tokenizer.eos_token_id).sum() == 1
            scores = model(tokens[None]).logits[0, :-1].log_softmax(-1)
            yield scores.gather(1, tokens[1:, None])[start - 1 :].sum().item()

    base, adapted = run(scenario)
    model = AutoModelForCausalLM.from_pretrained(plain_folder, dtype=torch.float32)
    assert base == pytest.approx(list(plain(model)), abs=1e-3)
    assert adapted == pytest.approx(list(plain(PeftModel.from_pretrained(model, folder))), abs=1e-3)
    assert base != pytest.approx(adapted, abs=1e-2)


def test_a_continuation_past_the_context_is_refused(run):
    with pytest.raises(ContextOverflowError):
        run([Request(OPEN, 1, 0, continuations=(" a", " b" * 300))], context_tokens=256)


@pytest.mark.parametrize("which", ["plain_folder", "thinking_folder"])
def test_in_8_bits_results_are_near_the_exact_ones_and_an_adapter_keeps_its_effect(
    run, request, tmp_path, which
):
    folder = request.getfixturevalue(which)
    adapter = put_tree(store_in(tmp_path), make_adapter(folder, tmp_path / "adapter"))
    scoring = Request(
        OPEN, 1, 0, continuations=tuple(f" {letter}" for letter in "abcdefghijklmnop")
    )

    async def scenario(chat, _):
        replies = await asyncio.gather(chat(scoring), chat(scoring, adapter), chat(ask("z" * 500)))
        return torch.tensor([reply.likelihoods for reply in replies[:2]])

    exact, rounded = (run(scenario, folder, quantization=how) for how in ("none", "int8"))
    effect = (exact[1] - exact[0]).abs().mean()
    assert all(0 < lost < effect / 5 for lost in (rounded - exact).abs().mean(1))


def test_only_a_large_model_is_quantised_unasked_and_makes_room(
    plain_folder, tmp_path, monkeypatch
):
    scoring = Request(OPEN, 1, 0, continuations=(" one", " other"))

    async def main():
        pool, seen = ModelPool(store_in(tmp_path), tmp_path), {}
        for how in ("auto", "int8", "none"):
            model = pool.open(ModelSettings(name=str(plain_folder), quantization=how))
            seen[how] = (await model.chat(scoring)).likelihoods
        await pool.make_room()
        again = await model.chat(scoring)
        await pool.close()
        assert again.likelihoods == seen["none"] != seen["int8"]
        return seen, again.waited_seconds > 0

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    seen, loaded_again = asyncio.run(main())
    assert (seen["auto"], loaded_again) == (seen["none"], False)
    monkeypatch.setattr(network, "LARGE_PARAMETERS", 1_000)
    seen, loaded_again = asyncio.run(main())
    assert (seen["auto"], loaded_again) == (seen["int8"], True)


def test_a_right_guess_saves_a_pass_and_changes_no_token(run):
    repeats = {"type": "string", "pattern": "^[ab]+$", "minLength": 200}
    requests = [ask(max_tokens=60, seed=1, schema=repeats, top_logprobs=2), ask("Stop.", 30)]

    async def scenario(chat, engine):
        await chat(ask(max_tokens=1))
        passes, seen = [], []
        engine.batch.network._model.register_forward_hook(lambda *_: passes.append(1))
        for engine.batch.network.cheap_tokens in (1, 4):
            passes.clear()
            seen.append((await asyncio.gather(*map(chat, requests)), len(passes)))
        return seen

    (plain, most), (guessed, fewer) = run(scenario)
    assert fewer < 0.9 * most
    assert [one.token_ids for one in guessed] == [one.token_ids for one in plain]
    logprobs = [[token.logprob for token in one[0].tokens] for one in (guessed, plain)]
    assert logprobs[0] == pytest.approx(logprobs[1], abs=1e-4)


def test_quantization_is_stored_only_if_chosen_and_is_not_for_a_server():
    assert "quantization" not in ModelSettings(name="m").model_dump()
    assert ModelSettings(name="m", quantization="none").model_dump()["quantization"] == "none"
    with pytest.raises(ValueError, match="a server chooses its own"):
        ModelSettings(name="m", url="http://127.0.0.1:1/v1", quantization="int8")


@pytest.mark.parametrize("template", ["plain_folder", "thinking_folder"])
def test_a_reply_that_may_call_is_text_or_ends_in_a_call_that_meets_its_schema(request, template):
    tokenizer = load_tokenizer(str(request.getfixturevalue(template)))
    grammars = Grammars(tokenizer, len(tokenizer))
    form = grammars.form
    before, between, after = form.call

    def parsed(text, **fields):
        matcher = grammars.matcher(ask(tools=TOOLS, **{"tool_choice": "auto", **fields}), 99)
        whole = form.opening + form.closing + text
        tokens = tokenizer.encode(whole, add_special_tokens=False)
        return matcher.consume_tokens(tokens) and matcher.is_accepting() and form.parse(whole, "c")

    made = f'{before}finish{between}{{"report": "ok"}}{after}'
    assert (parsed("Words.").content, parsed("Words.").tool_calls) == ("Words.", ())
    for lead in ("", "First."):
        message = parsed(lead + made)
        assert (message.content, message.tool_calls[0].arguments) == (lead, '{"report": "ok"}')
    assert not parsed(made.replace("report", "other"))
    assert not parsed("Words.", tool_choice="required")
    assert parsed(made, schema=REPORT)
    assert parsed('{"pick": "A"}', schema=REPORT)
    assert not parsed("Words.", schema=REPORT)


def test_a_reply_ends_at_a_stop(run):
    (whole,) = run([ask()])
    (cut,) = run([ask(stop=(whole.message.content[:2],))])
    assert cut.finish == "stop"
    assert cut.output_tokens < whole.output_tokens
