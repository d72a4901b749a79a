"""CPU per episode with 1,000 episodes in flight, beside 100, over all the product's processes.

    python -m benchmarks.flight [--wide 1000] [--rate 4]

The episodes are one round of a staged search, twice as wide as the slots of the one executor. Each
makes four model calls and a handoff. The model's latency grows with the width, so that episodes end
at the same rate in both, and neither gains by sharing its idle costs or its batches more widely.
The narrow size runs three times meanwhile, in processes of its own, so that both meet the same
machine. Exits with 1 if the ratio is over the target.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path

import yaml

from benchmarks.deployment import MODEL, Deployment, model_server

TARGET = 1.3
REPEATS = 20
CALLS = 4
WORKERS = ("executor", "evaluator optimizer selector", "authority")


class Model:
    """It also keeps the meter, from the end of a first round, to warm up, until none is queued."""

    def __init__(self, services, tasks, seconds):
        self.services, self.tasks, self.seconds = services, tasks, seconds
        self.started = self.ended = 0
        self.readings, self.in_flight = [], []

    def __call__(self, request):
        tools = {tool["function"]["name"]: tool["function"] for tool in request["tools"]}
        opening = request["messages"][-1]["role"] == "user"
        if not opening:
            name, arguments = "finish", {"report": "Done."}
        elif "delegate" in tools:
            agent = tools["delegate"]["parameters"]["properties"]["agent"]["enum"][0]
            name, arguments = "delegate", {"agent": agent, "assignment": "Write it."}
            self.started += 1
        else:
            content = f"{request['seed']:019} " * 100
            name, arguments = "write_file", {"path": "answer.txt", "content": content}
        self.ended += list(tools) == ["finish"]
        warm, drained = self.ended >= self.tasks, self.started >= self.tasks * REPEATS
        if len(self.readings) < warm + drained:
            self.readings.append(self.services.cpu_seconds())
        elif len(self.readings) == 1:
            self.in_flight.append(self.started - self.ended)
        seconds = self.seconds / CALLS * random.Random(request["seed"]).uniform(0.5, 1.5)
        call = {"id": "call", "function": {"name": name, "arguments": json.dumps(arguments)}}
        return {"tool_calls": [call]}, 50, seconds if self.started > self.tasks else 0


def write_project(folder, url, tasks, slots):
    rows = [{"id": f"t{number}", "instruction": f"Write note {number}."} for number in range(tasks)]
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "contract.yaml").write_text("files: [answer.txt]\n")
    stages = {"score": "checks", "tasks": tasks, "blocks": [], "rounds": 0, "topologies": 0}
    config = {
        "tasks": "tasks.jsonl",
        "contract": "contract.yaml",
        "generations": 1,
        "draw_holdout": False,
        "model": {"name": MODEL, "url": url},
        "episode": {"tools": ["write_file"]},
        "executors": {"slots": slots},
        "search": {"strategy": "staged", "staged": {**stages, "repeats": REPEATS}},
        "judge": {"tests": 0},
        "collection": {"against_bare": "skip"},
        "training": {"enabled": False},
    }
    (folder / "massloop.yaml").write_text(yaml.safe_dump(config))
    return folder / "massloop.yaml"


def measure(services, slots, rate):
    """Milliseconds for an episode. One that is still in flight counts by the calls it has made."""
    model = Model(services, 2 * slots // REPEATS, slots / rate)
    with tempfile.TemporaryDirectory() as name, model_server(model) as url:
        config = write_project(Path(name), url, model.tasks, slots)
        services.run(config, {}, lambda status: len(model.readings) == 2)
    (before, after), episodes = model.readings, len(model.in_flight) / CALLS
    spent = Counter({name: (after[name] - before[name]) * 1000 / episodes for name in after})
    cells = [slots, round(statistics.median(model.in_flight)), round(episodes)]
    cells += [f"{ms:.1f} ms" for ms in (*spent.values(), spent.total())]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return spent.total()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--wide", type=int, choices=range(100, 1_001, 100), default=1_000)
    parser.add_argument("--rate", type=float, default=4, help="episodes a second")
    arguments = parser.parse_args()
    # With every slot busy, three in four episodes have yet to make their last call.
    columns = ("Slots", "Before their last call", "Episodes", *WORKERS, "controller", "In all")
    print(f"| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|")
    with ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2)]
        one, other = (stack.enter_context(Deployment(folder, WORKERS)) for folder in folders)
        wide, narrow = ThreadPoolExecutor().submit(measure, one, arguments.wide, arguments.rate), []
        for _ in range(3):
            wait([wide], timeout=arguments.wide / arguments.rate / 4)
            narrow.append(measure(other, arguments.wide // 10, arguments.rate))
        ratio = wide.result() / statistics.median(narrow)
    print(f"\nWide to narrow: {ratio:.2f}. Target: {TARGET}")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
