"""Text episodes a second through the services, beside a bare asyncio client, and the CPU for each.

    python -m benchmarks.throughput [--flight 1000] [--seconds 10] [--repeats 2] [--log sqlite]

`massloop compare` sets a workflow of one agent against no workflow, twice over on as many rows as
there are slots. Each episode makes one call and is scored by the authority. The bare client then
sends the same requests to the same scripted server, as many at once. Each clock runs from the
server's first request until the last answer is in hand, which for the services is the run's end.
CPU is that of all the services' processes meanwhile. Exits with 1 if either misses its target.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import accumulate
from pathlib import Path

import aiohttp
import yaml

from benchmarks.deployment import MODEL, Deployment, model_server
from tests.support.broker import kafka_broker, new_topic

TARGET_RATIO, TARGET_MS = 1.25, 10
WORKERS = ("authority", "executor", "evaluator optimizer selector")
"""The authority comes first, since it makes a Kafka topic."""
QUESTION = "A depot has {} crates of lemons. " + "They are checked, weighed and labelled. " * 10


class Finished(Exception):
    """The run is over, and its statistics are not wanted."""


class Model:
    """No two replies are alike, so that no episode finds its artifacts stored already."""

    def __init__(self, seconds):
        self.seconds, self.requests, self.times = seconds, [], []
        self.at_first = lambda: None

    def __call__(self, request):
        if not self.requests:
            self.at_first()
        self.requests.append(request)
        self.times.append(time.monotonic())
        working = f"Step {len(self.requests)}. " + "I count the crates again. " * 20
        return {"content": f"{working}The answer is {request['seed'] % 7}."}, 120, self.seconds

    def most_in_flight(self):
        """Of the calls that the server has had."""
        changes = sorted(
            [(t, 1) for t in self.times] + [(t + self.seconds, -1) for t in self.times]
        )
        return max(accumulate(change for _, change in changes))


def write_project(folder, url, slots):
    rows = [
        {
            "question": QUESTION.format(number),
            "answer": number,
            "split": "test" if number else "train",
        }
        for number in range(slots + 1)
    ]
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    agent = {"id": "solver", "role": "Solver", "instruction": "Count with care."}
    (folder / "workflow.yaml").write_text(yaml.safe_dump({"agents": [agent]}))
    tasks = {"from": "rows.jsonl", "input": "question", "answer": "answer", "match": "number"}
    config = {
        "tasks": tasks | {"sample": {"train": 1, "holdout": 0, "test": slots}},
        "model": {"name": MODEL, "url": url},
        "executors": {"slots": slots},
        "training": {"enabled": False},
    }
    (folder / "massloop.yaml").write_text(yaml.safe_dump(config))
    return folder / "massloop.yaml"


def through_services(services, model, config, repeats):
    """Gives the seconds, and each process's seconds of CPU."""
    cpu, ends = Counter(), []
    model.at_first = lambda: cpu.subtract(services.cpu_seconds())

    def watch(status):
        if status.stop_reason not in ("", "completed"):
            sys.exit(f"the run stopped early: {status.stop_reason}. {status.detail}")
        if status.stop_reason:
            ends.append(time.monotonic())
            cpu.update(services.cpu_seconds())
            raise Finished

    workflow = config.with_name("workflow.yaml")
    with suppress(Finished):
        services.client.compare(config, a="bare", b=workflow, repeats=repeats, watch=watch)
    return ends[0] - model.times[0], cpu


async def bare_client(url, requests, flight):
    waiting = iter(requests)

    async def caller():
        for request in waiting:
            async with session.post(f"{url}/chat/completions", json=request) as response:
                assert (await response.json())["choices"]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(caller() for _ in range(flight)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--flight", type=int, default=1_000, help="episodes at once")
    parser.add_argument("--seconds", type=float, default=10, help="that a call takes")
    parser.add_argument("--repeats", type=int, default=2, help="of each row in each arm")
    parser.add_argument("--log", choices=("sqlite", "kafka"), default="sqlite")
    arguments = parser.parse_args()
    ours, bare = Model(arguments.seconds), Model(arguments.seconds)
    script = [ours]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(model_server(lambda request: script[-1](request)))
        environment = {}
        if arguments.log == "kafka":
            broker = stack.enter_context(kafka_broker())
            environment["MASSLOOP_LOG"] = f"kafka://{broker}/{new_topic()}"
        with Deployment(folder, WORKERS, **environment) as services:
            config = write_project(folder, url, arguments.flight)
            seconds, cpu = through_services(services, ours, config, arguments.repeats)
        script.append(bare)
        asyncio.run(bare_client(url, ours.requests, arguments.flight))
        bare_seconds = time.monotonic() - bare.times[0]

    episodes = 2 * arguments.repeats * arguments.flight
    if len(ours.requests) != episodes:
        sys.exit(f"{episodes} episodes made {len(ours.requests)} calls")
    print("| | Episodes | Most in flight | Took | A second |\n| --- | --- | --- | --- | --- |")
    for name, model, took in (
        ("The services", ours, seconds),
        ("A bare client", bare, bare_seconds),
    ):
        cells = f"{episodes} | {model.most_in_flight()} | {took:.1f} s | {episodes / took:.1f}"
        print(f"| {name} | {cells} |")
    ratio, ms = seconds / bare_seconds, cpu.total() * 1000 / episodes
    parts = ", ".join(f"{name} {spent * 1000 / episodes:.1f}" for name, spent in cpu.items())
    print(f"\nTo the bare client: {ratio:.2f}. Target: {TARGET_RATIO}")
    print(f"CPU an episode: {ms:.1f} ms ({parts}). Target: {TARGET_MS} ms")
    return int(ratio > TARGET_RATIO or ms > TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
