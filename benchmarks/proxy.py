"""What the recording proxy adds to an outside agent's call: python -m benchmarks.proxy

One program holds a conversation that grows to 100 calls and 100 kB, with a server that answers at
once. It makes each call twice, from the sandbox: directly, and through the proxy.
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from massloop.adapters.models.pool import ModelPool
from massloop.adapters.sandbox.open import environment_for
from massloop_executor.episode import run_episode
from tests.support.openai_server import OpenAIServer
from tests.support.scripted_episode import Rollout, job_for

TARGET_MS = 10
PROGRAM = """
import http.client, json, os, sys, time
hosts = {"direct": sys.argv[1], "proxy": os.environ["OPENAI_BASE_URL"]}
ways = {way: http.client.HTTPConnection(url.split("/")[2]) for way, url in hosts.items()}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
messages, times = [], {way: [] for way in ways}
for turn in range(100):
    messages.append({"role": "user", "content": f"{turn} " + "word " * 200})
    body = json.dumps({"model": "scripted", "messages": messages}).encode()
    for way, connection in ways.items():
        start = time.perf_counter()
        connection.request("POST", "/v1/chat/completions", body, headers)
        reply = json.load(connection.getresponse())
        times[way].append(1000 * (time.perf_counter() - start))
    messages.append(reply["choices"][0]["message"])
print(json.dumps(times))
"""


async def measure(folder: Path, url: str) -> dict[str, list[float]]:
    settings = {
        "model": {"name": "scripted", "url": url, "provider": "vllm"},
        "agent": {"command": ["python", "-c", PROGRAM, url]},
        "search": {"strategy": "race"},
        "sandbox": {"network": True},
    }
    job = job_for(folder, None, settings=settings)
    job.models = ModelPool(job.artifacts, folder)
    try:
        finished = await run_episode(job, environment_for(job.settings.sandbox))
    finally:
        await job.models.close()
    job.models.requests = []
    episode = Rollout(job, finished).episode
    assert episode.outcome == "completed", episode.stderr
    return json.loads(episode.answer)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, OpenAIServer(lambda _: "Noted.") as server:
        for _ in range(2):  # The first pays for imports.
            began = time.thread_time()
            times = asyncio.run(measure(Path(folder), server.url))
        busy = 10 * (time.thread_time() - began)
    added = [ours - theirs for ours, theirs in zip(times["proxy"], times["direct"], strict=True)]
    for name, part in (("calls 1-20", slice(20)), ("all", slice(100)), ("81-100", slice(80, 100))):
        direct, more = (statistics.median(each[part]) for each in (times["direct"], added))
        print(f"{name}: {direct:.1f} ms directly, and {more:.1f} ms more through the proxy")
    print(f"The executor's own processor time was {busy:.1f} ms a call")
    sys.exit(statistics.median(added) >= TARGET_MS)


if __name__ == "__main__":
    main()
