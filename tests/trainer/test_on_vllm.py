"""Real training, served by two real vLLM replicas that share nothing with it but S3.

MASSLOOP_TEST_VLLM is the Python that has vLLM. The flags and variables suit its CPU build.
"""

import asyncio
import os
import signal
import socket
import subprocess
import time
from dataclasses import replace

import openai
import pytest
import yaml

from massloop.adapters.artifacts.trees import put_tree
from massloop.adapters.home import Home
from massloop.adapters.models.gpu_turns import turn_to_train
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.models.port import Request
from massloop.adapters.models.published import NAMESPACE, Published
from massloop.adapters.models.template import load_tokenizer
from massloop.adapters.models.wire import message_json, tool_json
from massloop.domain.conversation import Message, ToolCall, Turn
from massloop.domain.names import served_name
from massloop.domain.settings import ModelSettings, Settings
from massloop.v1.work_pb2 import TrainingWork, Weights, Work
from massloop_trainer.canary import shift
from massloop_trainer.training import train_adapter
from massloop_trainer.windows import sequences_of
from tests.support.families import template_of
from tests.support.gpus import install_gpus
from tests.support.jobs import make_job
from tests.support.project import Cli
from tests.support.s3 import own_s3, secret_of
from tests.support.tiny_model import make_adapter, make_tiny_model
from tests.support.trajectories import Built, conversation, exchange, tool, wrote

pytestmark = [pytest.mark.server, pytest.mark.timeout(1_800)]

HOSTS = ("127.0.0.2", "127.0.0.3")
KEY = "made-up-key"
TRAINING = {"rank": 8, "max_rank": 8, "steps": 6, "learning_rate": 0.003, "warmup_steps": 0}
FLAGS = "--dtype float32 --enforce-eager --max-num-seqs 8 --no-enable-chunked-prefill"
FLAGS += " --max-num-batched-tokens 1024"
VARIABLES = {"DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
VARIABLES |= {"VLLM_CPU_KVCACHE_SPACE": "1", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
VARIABLES |= {"VLLM_CPU_OMP_THREADS_BIND": "nobind"}
ASK = Request((Message(role="user", content="One?"),), 4, 0, top_logprobs=5, temperature=0)


class Servers:
    def __init__(self, folder, model):
        self.folder, self.running, self.starts = folder, {}, 0
        with socket.create_server((HOSTS[0], 0)) as free:
            self.port = free.getsockname()[1]
        url = f"http://models.test:{self.port}/v1"
        self.model = {"name": "tiny", "base": str(model), "context_tokens": 512, "url": url}
        self.model["send_api_key"] = True
        config = {"model": self.model, "training": {"rank": 8, "max_rank": 8}}
        (folder / "model.yaml").write_text(yaml.safe_dump(config))

    def start(self, host, *flags):
        self.starts += 1
        cli = Cli(
            self.folder,
            MASSLOOP_HOME=f"replica-{self.starts}",
            MASSLOOP_ARTIFACTS=os.environ["MASSLOOP_ARTIFACTS"],
            AWS_ACCESS_KEY_ID="reader",
            AWS_SECRET_ACCESS_KEY=secret_of("reader"),
            **VARIABLES,
        )
        flags += ("--listen", f"{host}:{self.port}", "--python", os.environ["MASSLOOP_TEST_VLLM"])
        with (self.folder / f"{host}.log").open("a") as log:
            streams = {"stdout": log, "stderr": subprocess.STDOUT, "start_new_session": True}
            command = ("serve", "model", "model.yaml", *flags, "--", *FLAGS.split())
            self.running[host] = cli.start(*command, **streams)

    def kill(self, host):
        process = self.running.pop(host)
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def user(self, host):
        return openai.OpenAI(base_url=f"http://{host}:{self.port}/v1", api_key=KEY, max_retries=0)

    def names(self, host):
        """Waits for the server to start."""
        while True:
            assert self.running[host].poll() is None, (self.folder / f"{host}.log").read_text()
            try:
                return {model.id for model in self.user(host).models.list()}
            except openai.APIConnectionError:
                time.sleep(1)

    def call(self, host, name):
        messages = [{"role": "user", "content": "Hello"}]
        return self.user(host).chat.completions.create(model=name, messages=messages, max_tokens=2)


@pytest.fixture
def servers(tmp_path, monkeypatch):
    resolve = socket.getaddrinfo

    def getaddrinfo(host, *rest, **named):
        hosts = HOSTS if host == "models.test" else [host]
        return [found for one in hosts for found in resolve(one, *rest, **named)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    with own_s3() as s3:
        for name, value in (s3.environment() | {"OPENAI_API_KEY": KEY, "no_proxy": "*"}).items():
            monkeypatch.setenv(name, value)
        servers = Servers(tmp_path, make_tiny_model(tmp_path / "tiny", head_dim=32))
        try:
            yield servers
        finally:
            for host in list(servers.running):
                servers.kill(host)


def test_generations_are_served_through_a_restart_a_merge_and_a_withdrawal(servers, tmp_path):
    a, b = HOSTS
    servers.start(a), servers.start(b)
    home, model = Home.at(tmp_path / "trainer"), ModelSettings(**servers.model)
    built = Built(tmp_path, model.weights, [exchange("One?", "aaaa")])
    dataset = put_tree(home.artifacts(), built.folder)
    pool = ModelPool(home.artifacts(), home.folder("cache"), home.key_values(NAMESPACE))

    def train(parent=""):
        training = TrainingWork(dataset=dataset, merge=bool(parent))
        work = Work(id="training", weights=Weights(adapter=parent), training=training)
        settings = {"model": servers.model, "training": TRAINING, "limits": {"outage_seconds": 900}}
        made = make_job(tmp_path, work, pool, settings)
        job = replace(made, artifacts=home.artifacts())
        return made.reported, asyncio.create_task(train_adapter(job, home.key_values("training")))

    async def scenario():
        assert servers.names(a) == servers.names(b) == {"tiny", "massloop-base"}
        first = await train()[1]
        one = served_name(model, first.adapter)
        assert first.shift > 0.01
        assert one in servers.names(a) & servers.names(b)

        reported, merging = train(first.adapter)
        while not ((reported and reported[-1].waiting) or merging.done()):  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        base = reported[-1].waiting.split("--base ")[1].partition("`")[0]

        episode = pool.open(model, first.adapter)
        before = await episode.chat(ASK)
        dying = episode.replica.endpoint.connection.url.split()[-1]
        (other,) = set(HOSTS) - {dying}
        servers.kill(dying)
        assert shift(before.tokens, (await episode.chat(ASK)).tokens) < 0.001

        servers.kill(other)
        servers.start(a), servers.start(b, "--base", base)
        second = await merging
        two = served_name(model, second.adapter)
        assert (second.merged, second.rank) == (base, 8)
        assert second.shift > 0.01
        assert one not in servers.names(a)
        assert (servers.call(a, one).model, servers.call(b, two).model) == (one, two)
        with pytest.raises(openai.BadRequestError, match=f"--base {base}"):
            servers.call(a, two)
        with pytest.raises(openai.NotFoundError):
            servers.call(b, "tiny")
        # The merged base is generation 1, to within its rounding.
        ((_, bare),) = await pool.everywhere(model, second.adapter)
        assert shift(before.tokens, (await bare.chat(ASK)).tokens) < first.shift / 5

        await pool.unload(model, second.adapter)
        assert two not in servers.names(b)
        Published(home.key_values(NAMESPACE)).withdraw(
            one
        )  # As if no trainer could tell the replica.
        while one in servers.names(a):  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        for host, name in ((a, one), (b, two)):
            with pytest.raises(openai.NotFoundError):
                servers.call(host, name)
        await pool.close()

    asyncio.run(scenario())
    assert not (home.path / "cache" / "adapters").exists()


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    """A tiny Qwen3 with the real template, on a server that believes itself on GPU-0."""
    folder = tmp_path_factory.mktemp("thinker")
    model = make_tiny_model(folder / "tiny", "drops_reasoning", head_dim=32)
    (model / "chat_template.jinja").write_text(template_of("qwen3"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}/v1"
    settings = ModelSettings(name="tiny", base=str(model), url=url)
    (folder / "model.yaml").write_text(
        yaml.safe_dump({"model": settings.model_dump(include={"name", "base", "url"})})
    )
    cli = Cli(folder, MASSLOOP_HOME="home", HOME=str(folder), MASSLOOP_GPUS="GPU-0", **VARIABLES)
    command = ("serve", "model", "model.yaml", "--python", os.environ["MASSLOOP_TEST_VLLM"], "--")
    flags = (*FLAGS.split(), "--max-num-batched-tokens=4096", "--no-enable-sleep-mode")
    with (folder / "log").open("w") as log:
        server = cli.start(*command, *flags, stdout=log, stderr=log, start_new_session=True)
    client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)
    try:
        while "Application startup complete" not in (folder / "log").read_text():
            assert server.poll() is None, (folder / "log").read_text()
            time.sleep(1)
        yield folder, settings, client
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_what_a_thinking_model_samples_is_what_its_template_writes(thinker):
    _, settings, client = thinker
    tokenizer = load_tokenizer(settings.weights)
    pick = tool("pick", side={"enum": ["left", "right"]})
    pick.parameters.update(type="object", required=["side"])
    # Random weights would think for ever, and in broken characters.
    bias = {tokenizer.convert_tokens_to_ids(token): 40 for token in ("</think>", "a", "b")}
    turns = [Turn(message=Message(role="user", content="Pick."))]
    for seed in range(5):
        (choice,) = client.chat.completions.create(
            model="tiny",
            messages=[message_json(turn.message, parse_arguments=False) for turn in turns],
            tools=[tool_json(pick)],
            tool_choice="required",
            parallel_tool_calls=False,
            max_tokens=400,
            seed=seed,
            logit_bias=bias,
            extra_body={"return_token_ids": True},
        ).choices
        text = tokenizer.decode(choice.token_ids)
        assert text.startswith("<think>\n")
        assert '</think>\n\n<tool_call>\n{"name": "pick", "arguments": {"side": "' in text
        (made,) = choice.message.tool_calls
        call = ToolCall(id=made.id, name=made.function.name, arguments=made.function.arguments)
        said = Message(role="assistant", reasoning=choice.message.reasoning, tool_calls=(call,))
        result = Message(role="tool", content="Again.", tool_call_id=call.id)
        turns += [wrote(said, tuple(choice.token_ids)), Turn(message=result)]
    made = sequences_of(tokenizer, conversation(*turns, tools=(pick,)), use_sampled=True)
    assert [len(sequence.supervised) for sequence in made] == [5]


def test_a_server_sleeps_through_a_training_and_wakes_with_its_adapter(thinker, monkeypatch):
    folder, settings, client = thinker
    install_gpus(folder, monkeypatch, 24_000)
    home = Home.at(folder / "home")
    adapter = put_tree(home.artifacts(), make_adapter(settings.weights, folder / "adapter"))
    pool = ModelPool(home.artifacts(), home.folder("cache"), home.key_values(NAMESPACE))
    endless = {"model": "tiny", "prompt": "a", "max_tokens": 4_000, "n": 64}

    async def scenario():
        model = pool.open(settings, adapter)
        before = await model.chat(ASK)
        assert await model.context_tokens() == 4_096
        assert shift(before.tokens, (await pool.open(settings).chat(ASK)).tokens) > 0.01
        long = asyncio.create_task(
            asyncio.to_thread(client.completions.create, **endless, extra_body={"ignore_eos": True})
        )
        await asyncio.sleep(1)
        async with turn_to_train(Settings(model=settings)):
            with pytest.raises(openai.InternalServerError, match="in use for training"):
                await long
            held = asyncio.create_task(model.chat(ASK))
            await asyncio.sleep(5)
            assert not held.done()
            assert "Asleep" in (folder / "log").read_text()
        after = await held
        with pytest.raises(openai.NotFoundError):
            client.post(settings.url.replace("/v1", "/sleep"), cast_to=str)
        assert shift(before.tokens, after.tokens) < 0.001
        assert after.waited_seconds > 4
        await pool.close()

    asyncio.run(scenario())
