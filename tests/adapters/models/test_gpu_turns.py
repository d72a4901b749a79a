"""Turns on a GPU, with real locks and a made-up card. `make replicas` puts a real vLLM to sleep."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from massloop.adapters.models import gpu_turns
from massloop.adapters.models.embedded import engine as embedded
from massloop.adapters.models.gpu_turns import check_gpus, turn_to_train
from massloop.adapters.models.patience import Patience, waiting
from massloop.adapters.models.plugin.massloop_gpus import TRAINING, GpuLocks, visible_gpus
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.models.port import Request
from massloop.adapters.models.probe import probe
from massloop.domain.conversation import Message
from massloop.domain.settings import ModelSettings, Settings
from massloop.errors import FatalError, OutageError
from tests.support.gpus import install_gpus, load_plugin
from tests.support.jobs import store_in
from tests.support.openai_server import OpenAIServer, Refusal

SETTINGS = Settings(model=ModelSettings(name="any"))
ASK = Request((Message(role="user", content="Hi"),), max_tokens=2, seed=0)


@pytest.fixture(autouse=True)
def card(tmp_path, monkeypatch):
    install_gpus(tmp_path, monkeypatch, 24_000)
    monkeypatch.setattr(gpu_turns, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(gpu_turns, "RETRY_SECONDS", 0.01)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class Vllm:
    """An engine and its routes, behind the plugin. A call lasts until `finish` or a hang-up."""

    def __init__(self, monkeypatch, drain_seconds=20):
        plugin = load_plugin(monkeypatch)
        plugin.update(LOOK_SECONDS=0.01, DRAIN_SECONDS=drain_seconds)
        monkeypatch.setenv("MASSLOOP_GPUS", "GPU-0")
        self.asleep, self.calls, self.finish = False, 0, asyncio.Event()
        self._app = SimpleNamespace(
            state=SimpleNamespace(engine_client=self, openai_serving_models=None)
        )
        self._middleware = plugin["Middleware"](self._route)

    async def sleep(self, level):
        assert (level, self.calls) == (1, 0)
        self.asleep = True

    async def wake_up(self):
        self.asleep = False

    async def _route(self, scope, receive, send):
        if scope["method"] == "POST":
            assert not self.asleep
            self.calls += 1
            ends = [asyncio.create_task(self.finish.wait()), asyncio.create_task(receive())]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            self.calls -= 1
        await send({"status": 200})

    async def request(self, method="POST", path="/v1/chat/completions"):
        sent = []

        async def send(message):
            sent.append(message)

        scope = {"type": "http", "method": method, "path": path, "app": self._app}
        await self._middleware(scope, asyncio.Event().wait, send)
        if sent[0]["status"] == 503:
            assert TRAINING in json.loads(sent[1]["body"])["error"]["message"]
        return sent[0]["status"]

    async def start(self):
        await self.request("GET", "/health")
        await until(GpuLocks(["GPU-0"]).in_use)
        return self


def test_vllm_ends_its_calls_sleeps_through_each_training_and_wakes(monkeypatch):
    async def scenario():
        server, trained = await Vllm(monkeypatch).start(), []

        async def train():
            async with turn_to_train(SETTINGS):
                trained.append(server.asleep)
                assert await server.request() == 503
                assert await server.request("GET", "/health") == 200
                await asyncio.sleep(0.05)
                trained.append("ended")

        in_hand = asyncio.create_task(server.request())
        trainings = asyncio.gather(train(), train())
        await until(GpuLocks(["GPU-0"]).wanted)
        await asyncio.sleep(0.1)
        assert (await server.request(), server.asleep, trained) == (503, False, [])
        server.finish.set()
        assert await in_hand == 200
        await trainings
        assert trained == [True, "ended", True, "ended"]
        await until(lambda: not server.asleep)
        assert await server.request() == 200

    asyncio.run(scenario())


def test_a_call_that_outlasts_the_drain_is_told_to_come_again(monkeypatch):
    async def scenario():
        server = await Vllm(monkeypatch, drain_seconds=0.05).start()
        in_hand = asyncio.create_task(server.request())
        async with turn_to_train(SETTINGS):
            assert (await in_hand, server.asleep) == (503, True)

    asyncio.run(scenario())


def test_a_trainer_that_is_killed_leaves_no_server_asleep(monkeypatch):
    program = (
        "import time; from massloop.adapters.models.plugin.massloop_gpus import GpuLocks\n"
        "locks = GpuLocks(['GPU-0'])\n"
        "while not locks.ask_for_training(): pass\n"
        "while not locks.take_for_training(): time.sleep(0.01)\n"
        "time.sleep(60)"
    )

    async def scenario(trainer):
        server = Vllm(monkeypatch)
        await server.request("GET", "/health")
        await until(lambda: server.asleep)
        trainer.kill()
        await until(lambda: not server.asleep)

    with subprocess.Popen([sys.executable, "-c", program]) as trainer:
        try:
            asyncio.run(scenario(trainer))
        finally:
            trainer.kill()


def test_a_server_that_cannot_wake_stops(monkeypatch):
    signals = []
    monkeypatch.setattr(os, "kill", lambda _, number: signals.append(number))

    async def scenario():
        server = await Vllm(monkeypatch).start()
        server.wake_up = None
        async with turn_to_train(SETTINGS):
            pass
        await until(lambda: signals)

    asyncio.run(scenario())
    assert signals == [signal.SIGTERM]


def test_a_training_on_other_cards_waits_for_nobody(tmp_path, monkeypatch):
    install_gpus(tmp_path, monkeypatch, 1_000, 24_000)
    server = GpuLocks(["GPU-0"])
    assert server.take_for_serving()

    async def scenario():
        async with asyncio.timeout(5), turn_to_train(SETTINGS):
            return server.wanted()

    for names in ("1", "GPU-1", "1,7,0"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", names)
        assert [gpu.uuid for gpu in visible_gpus()] == ["GPU-1"]
        assert not asyncio.run(scenario())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert visible_gpus() == []
    server.release()


def test_a_call_waits_out_a_training_that_is_longer_than_any_outage(tmp_path, monkeypatch):
    ends, reason = time.monotonic() + 3_600, TRAINING

    def script(_):
        nonlocal ends
        ends = min(ends, time.monotonic() + 0.5)
        return Refusal(503, f"Try again later: {reason}") if time.monotonic() < ends else "Hello"

    async def scenario(url):
        pool = ModelPool(store_in(tmp_path), tmp_path)
        try:
            with waiting(Patience(outage_seconds=0, deadline=time.monotonic())):
                return await pool.open(ModelSettings(name="scripted", url=url)).chat(ASK)
        finally:
            await pool.close()

    with OpenAIServer(script) as server:
        reply = asyncio.run(scenario(server.url))
        assert (reply.message.content, reply.waited_seconds > 0.4) == ("Hello", True)
        ends, reason = time.monotonic() + 3_600, "it is busy"
        monkeypatch.setattr("massloop.adapters.models.server.connection.PATIENCE_SECONDS", 0)
        with pytest.raises(OutageError):
            asyncio.run(scenario(server.url))


def test_a_second_run_can_start_while_the_server_is_asleep(plain_folder):
    class Asleep(OpenAIServer):
        def _route(self, path, body, authorization):
            refusal = Refusal(503, TRAINING, {"Retry-After": "2"})
            return refusal if body else super()._route(path, body, authorization)

    with Asleep(None) as server:
        settings = ModelSettings(name="scripted", base=str(plain_folder), url=server.url)
        assert asyncio.run(probe(settings, training=True)).context_tokens == 32_768


def test_the_embedded_engine_drops_its_weights_for_a_training(tmp_path, monkeypatch, plain_folder):
    monkeypatch.setattr(embedded, "torch_gpus", lambda: GpuLocks(["GPU-0"]))
    monkeypatch.setattr(embedded, "LOOK_SECONDS", 0.01)

    async def scenario():
        pool = ModelPool(store_in(tmp_path), tmp_path)
        model = pool.open(ModelSettings(name=str(plain_folder)))
        before, engine = await model.chat(ASK), await model.engine()
        assert GpuLocks(["GPU-0"]).in_use()
        async with turn_to_train(SETTINGS):
            held = asyncio.create_task(model.chat(ASK))
            await asyncio.sleep(0.3)
            assert (engine.batch, held.done()) == (None, False)
        after = await held
        assert (after.token_ids, after.waited_seconds > 0.25) == (before.token_ids, True)
        await pool.close()
        assert not GpuLocks(["GPU-0"]).in_use()

    asyncio.run(scenario())


def test_memory_that_nobody_will_give_up_is_found_before_a_run(tmp_path, monkeypatch):
    assert check_gpus(SETTINGS) == []
    install_gpus(tmp_path, monkeypatch, 1_900, 24_000)
    assert "92% of a GPU's memory" in check_gpus(SETTINGS)[0]
    install_gpus(tmp_path, monkeypatch, 1_900)
    with pytest.raises(FatalError, match=r"holds 92%.*massloop serve model"):
        check_gpus(SETTINGS)
    for training in ({"device": "cpu"}, {"enabled": False}):
        assert check_gpus(Settings(model=SETTINGS.model, training=training)) == []
    server = GpuLocks(["GPU-0"])
    assert server.take_for_serving()
    assert check_gpus(SETTINGS) == []
    server.release()
