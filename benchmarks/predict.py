"""What `massloop.load` adds to a model call, and how `serve workflow` holds 100 callers.

    python -m benchmarks.predict

The model is a scripted server in a process of its own. Exits with 1 if a target is missed.
"""

import asyncio
import multiprocessing
import random
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import openai
import psutil
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import massloop
from massloop.adapters.rpc.transport import listener
from tests.support.exports import write_export
from tests.support.project import Cli

TARGET_MS = 5
CALLERS, CALLS_EACH, MODEL_SECONDS = 100, 10, 1.0
ROUNDS, INPUTS = 7, 40
CHOICES = tuple(f"category_{number}" for number in range(77))
RANDOM = random.Random(0)
WORDS = ["".join(RANDOM.choices("abcdefghijklmnop", k=6)) for _ in range(3_000)]


def sentence():
    return " ".join(RANDOM.choices(WORDS, k=20))


def agent(name, exemplars=4, **more):
    shown = [{"prompt": sentence(), "reply": RANDOM.choice(CHOICES)} for _ in range(exemplars)]
    return {"id": name, "role": "Solver", "instruction": "Solve it.", "exemplars": shown, **more}


def vote(voter):
    voters = [{**voter, "id": name} for name in "abc"]
    picker = agent("vote", 0, sees=[*"abc"], picks=True)
    return {"agents": [*voters, picker], "hops": [{"from": name, "to": "vote"} for name in "abc"]}


NEAREST = agent("a", 2_000, nearest=8)
WORKFLOWS = {
    "no workflow": None,
    "one agent, 4 exemplars": {"agents": [agent("a")]},
    "the 8 nearest of 2,000": {"agents": [NEAREST]},
    "three of those, and a vote": vote(NEAREST),
}


def serve_model(socket, seconds, most):
    held = 0

    async def chat(request):
        nonlocal held
        last = (await request.json())["messages"][-1]["content"]
        held += 1
        most.value = max(most.value, held)
        await asyncio.sleep(seconds)
        held -= 1
        message = {"role": "assistant", "content": last if seconds else CHOICES[0]}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": 100, "completion_tokens": 3}
        return JSONResponse({"model": "scripted", "choices": [choice], "usage": usage})

    app = Starlette(routes=[Route("/v1/chat/completions", chat, methods=["POST"])])
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([socket])


@contextmanager
def model(seconds=0):
    """Gives its URL, and the most calls that it has held at once. A slow one echoes."""
    forking = multiprocessing.get_context("fork")
    with listener("127.0.0.1:0") as socket:
        most = forking.Value("i", 0)
        child = forking.Process(target=serve_model, args=(socket, seconds, most))
        child.start()
        try:
            yield f"http://127.0.0.1:{socket.getsockname()[1]}/v1", most
        finally:
            child.kill()


def cpu_ms(call):
    """Of all this process's threads, for each model call. `call` says how many it made."""
    call(sentence())
    rounds = []
    for _ in range(ROUNDS):
        texts, start = [sentence() for _ in range(INPUTS)], time.process_time()
        calls = sum(map(call, texts))
        rounds.append(1_000 * (time.process_time() - start) / calls)
    return statistics.median(rounds)


def overhead(folder):
    with model() as (url, _), openai.OpenAI(base_url=url, api_key="none") as client:

        def plain(text):
            messages = [("system", "\n".join(CHOICES)), ("user", text)]
            client.chat.completions.create(
                model="scripted", messages=[{"role": r, "content": c} for r, c in messages]
            )
            return 1

        beside, worst = cpu_ms(plain), 0
        print(f"{'the openai client alone':32}{beside:5.2f} ms a call")
        for number, (name, workflow) in enumerate(WORKFLOWS.items()):
            export = write_export(folder / str(number), url, choices=CHOICES, workflow=workflow)
            with massloop.load(export) as loaded:
                ours = cpu_ms(lambda text: loaded.predict(text).calls)
            print(f"{name:32}{ours:5.2f} ms a call, {ours / beside:.2f} times the client alone")
            worst = max(worst, ours)
    return worst < TARGET_MS


async def callers(url, streams):
    """With `streams` half of them do. Gives each call's seconds, and fails on a wrong answer."""

    async def caller(client, stream, calls):
        for _ in range(calls):
            text, start = sentence(), time.monotonic()
            reply = await client.chat.completions.create(
                model="any", messages=[{"role": "user", "content": text}], stream=stream
            )
            if stream:
                answer = "".join([part.choices[0].delta.content or "" async for part in reply])
            else:
                answer = reply.choices[0].message.content
            assert answer == text
            seconds.append(time.monotonic() - start)

    async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
        seconds = []
        await caller(client, False, 1)
        seconds.clear()
        streaming = (streams and number % 2 == 1 for number in range(CALLERS))
        await asyncio.gather(*(caller(client, each, CALLS_EACH) for each in streaming))
    return seconds


def serving(folder):
    with model(MODEL_SECONDS) as (url, most):
        write_export(folder / "served", url, workflow=WORKFLOWS["one agent, 4 exemplars"])
        with Cli(folder).serving("workflow", "served") as server:
            seconds = asyncio.run(callers(server.address, streams=True))
            memory = psutil.Process(server.pid).memory_info().rss >> 20
        at_once, direct = most.value, asyncio.run(callers(url, streams=False))
    ours, beside = (statistics.quantiles(each, n=100) for each in (seconds, direct))
    print(
        f"{CALLERS} callers: {len(seconds):,} right answers, {at_once} at the model at once, "
        f"{memory} MB.\nA call takes {ours[49]:.2f} s, {ours[49] / beside[49]:.2f} times one "
        f"straight to the model; at the 99th percentile {ours[98]:.2f} s, "
        f"{ours[98] / beside[98]:.2f} times"
    )
    return at_once == CALLERS


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not all([overhead(Path(scratch)), serving(Path(scratch))]))
