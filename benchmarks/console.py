"""How long the console takes to start, and its pages to open, with 100,000 events beside 1,000.

    python -m benchmarks.console [tasks|generations]

The large log has over a hundred times the tasks, or the generations, of the small one, and its
episodes have a transcript of 10 MB in place of 100 kB. With no shape named, it takes both.
A start lasts from launching `massloop console` until it has served a run's overview, and is held to
its target in both wall and CPU time.
A page's time is CPU time, with no socket and no browser. Exits with 1 if a target is missed.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from urllib.error import HTTPError

import psutil

from massloop.adapters.home import Home
from massloop_console.app import application
from massloop_console.backend import Backend
from massloop_console.console import Console
from massloop_console.drawing.charts import estimates_chart, loss_chart
from massloop_console.guard import Secret
from tests.support.console_scene import Scene, trajectory
from tests.support.project import Cli

START_TARGET, PAGE_TARGET = 3, 2
STARTS, ROUNDS = 5, 15
SHAPES = {"tasks": (1_600, 2), "generations": (13, 325)}
"""The large log's tasks and generations."""
SECRET = Secret("benchmark")
EPISODE = "/runs/r/episodes/g1/task-1/trial-0"
PAGES = {
    "runs": "/",
    "overview": "/runs/r",
    "generations": "/runs/r/generations",
    "generation": "/runs/r/generations/1",
    "search": "/runs/r/search",
    "one search": "/runs/r/search/1/task-1",
    "episodes": "/runs/r/episodes",
    "timeline": EPISODE,
    "conversation": f"{EPISODE}?conversation=2&page={{page}}",
    "tool call": f"{EPISODE}?conversation=2&turn={{turn}}",
    "side by side": "/runs/r/compare?a=g1/task-1/trial-0&b=g1/task-2/trial-0",
    "ranking": "/runs/r/ranking",
    "approvals": "/runs/r/approvals",
    "mandate": "/runs/r/mandate",
    "events": "/runs/r/audit?before={event}",
    "events by word": "/runs/r/audit?q=completed",
    "events by task": "/runs/r/audit?q=task-1",
    "events by type": "/runs/r/audit?type=verdict_reached&own=1",
    "history slider": "/runs/r/history?at={event}",
}


def simulate(folder, scale, shape):
    """Runs in a process of its own, so that its garbage does not slow the pages."""
    tasks, generations = SHAPES[shape] if scale > 1 else (13, 2)
    splits = {f"task-{n}": "train" if n % 3 else "holdout" for n in range(tasks)}
    exchanges, home = 30 * scale, Home(Path(folder) / "home")
    long = trajectory("Words. " * 20, exchanges=exchanges, output="x" * 900).to_json().encode()
    scene = Scene(folder, splits, generations=generations, trajectory=home.artifacts().put(long))
    while scene.run.active:
        scene.control(scene.due(slots=8))
        while scene.in_flight:
            scene.land(scene.in_flight.pop(0))
        scene.accepted.clear()
    assert scene.run.completed, scene.status.detail
    scene.save()
    return {"events": len(scene.log), "transcript_bytes": len(long), "turns": 2 * exchanges}


def start(folder):
    """The command's time until a page of the run, and its private memory then."""
    began = time.monotonic()
    process = Cli(folder).start("console", "--home", "home", "--listen", "127.0.0.1:0")
    try:
        link = process.stdout.readline().strip()
        assert link, process.stderr.read()
        direct, cookies = urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        browser = urllib.request.build_opener(direct, cookies)
        while True:
            try:
                browser.open(link.replace("/?", "/runs/r?")).read()
                break
            except HTTPError as error:
                if error.code != 503 or b'role="alert"' in error.read():
                    raise
                time.sleep(0.05)
        seconds, running = time.monotonic() - began, psutil.Process(process.pid)
        used, memory = running.cpu_times(), running.memory_info()
        private = (memory.rss - memory.shared) / 1e6
        return {"wall_s": seconds, "cpu_s": used.user + used.system, "memory_mb": private}
    finally:
        process.terminate()
        process.communicate()


def measure_starts(folders, sizes):
    firsts = [start(folder) for folder in folders]
    rounds = [[start(folder) for folder in folders] for _ in range(STARTS)]
    medians = [
        {name: statistics.median(one[name] for one in starts) for name in starts[0]}
        for starts in zip(*rounds, strict=True)
    ]
    for folder, size, first, again in zip(folders, sizes, firsts, medians, strict=True):
        saved = sum(file.stat().st_size for file in Path(folder).glob("home/cache/console/*"))
        costs = {f"first_{name}": cost for name, cost in first.items()} | again
        rounded = {name: round(cost, 2) for name, cost in costs.items()}
        print(json.dumps(size | rounded | {"index_mb": round(saved / 1e6)}), flush=True)
    small, large = medians
    return max(large[name] / small[name] for name in ("wall_s", "cpu_s"))


def opened(stack, folder):
    """The application once it has read the log, and the CPU seconds of that alone."""
    began = time.process_time()
    console = Console(stack.enter_context(Backend(Path(folder) / "home")), SECRET)
    console.follower.start()
    while console.follower.view is None:
        assert not console.follower.error, console.follower.error
        time.sleep(0.01)
    console.follower.stop()
    return application(console), round(time.process_time() - began, 2)


async def milliseconds(app, address):
    path, _, query = address.partition("?")
    headers = [(b"host", b"localhost"), (b"cookie", f"massloop={SECRET.seal('cookie')}".encode())]
    scope = {"type": "http", "method": "GET", "scheme": "http", "path": path, "headers": headers}

    async def send(message):
        assert message.get("status", 200) == 200, address

    began = time.process_time()
    await app({**scope, "query_string": query.encode()}, None, send)
    return 1000 * (time.process_time() - began)


async def measure_pages(apps, sizes):
    dice, ratios = random.Random(0), []

    def somewhere(address, size):
        turn = dice.randint(1, size["turns"])
        event = dice.randint(30, size["events"])
        return address.format(turn=turn, page=turn // 20, event=event)

    for name, address in PAGES.items():
        rounds = [[] for _ in range(ROUNDS + 1)]
        for app, size in zip(apps, sizes, strict=True):
            # Charts are kept by their data, which two consoles in one process could share.
            estimates_chart.cache_clear()
            loss_chart.cache_clear()
            rounds[0].append(await milliseconds(app, somewhere(address, size)))
        for times in rounds[1:]:
            for app, size in zip(apps, sizes, strict=True):
                times.append(await milliseconds(app, somewhere(address, size)))
        _, small, large = (statistics.median(times) for times in zip(*rounds[1:], strict=True))
        ratios.append(large / small)
        result = {"page": name, "small_ms": round(small, 1), "large_ms": round(large, 1)}
        first = [round(spent, 1) for spent in rounds[0][1:]]
        print(json.dumps(result | {"ratio": round(ratios[-1], 2), "first_ms": first}), flush=True)
    return max(ratios)


def meets_targets(shape):
    with ExitStack() as stack:
        folders = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2)]
        os.environ["XDG_STATE_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            sizes = list(pool.map(simulate, folders, (1, 100), [shape] * 2))
        starts = measure_starts(folders, sizes)
        # The first console only compiles the templates, which would count against the small log.
        apps, seconds = zip(*(opened(stack, one) for one in (folders[0], *folders)), strict=True)
        print(json.dumps({"opening_the_saved_index_s": seconds[1:]}), flush=True)
        pages = asyncio.run(measure_pages(apps, [sizes[0], *sizes]))
    results = {"A start": (starts, START_TARGET), "The slowest page": (pages, PAGE_TARGET)}
    for name, (ratio, target) in results.items():
        outcome = "missed" if ratio > target else "met"
        print(f"{name}, with many {shape}: {ratio:.2f} times. The target of {target} is {outcome}.")
    return all(ratio <= target for ratio, target in results.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shape", nargs="?", choices=SHAPES)
    shapes = [shape] if (shape := parser.parse_args().shape) else SHAPES
    met = [meets_targets(shape) for shape in shapes]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
