"""How long the console's pages take to open with 100,000 events, beside 1,000.

    python -m benchmarks.console [tasks|generations]

The large log has over a hundred times the tasks, or the generations, of the small one, and its
episodes have a transcript of 10 MB in place of 100 kB.
Times are CPU time, with no socket and no browser.
"""

import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil

from massloop.adapters.home import Home
from massloop_console.app import application
from massloop_console.backend import Backend
from massloop_console.console import Console
from massloop_console.drawing.charts import estimates_chart, loss_chart
from massloop_console.guard import Secret
from tests.support.console_scene import Scene, trajectory

TARGET = 2
ROUNDS = 15
SHAPES = {"tasks": (1_600, 2), "generations": (13, 250)}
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
    """Runs in a process of its own, so that its memory is not taken for the console's."""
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


def start(stack, folder):
    """The application once it has read the log, and what that cost."""
    memory, began = psutil.Process().memory_info().rss, time.process_time()
    console = Console(stack.enter_context(Backend(Path(folder) / "home")), SECRET)
    console.follower.start()
    while console.follower.snapshot is None:
        assert not console.follower.trouble, console.follower.trouble
        time.sleep(0.05)
    console.follower.stop()
    grown = psutil.Process().memory_info().rss - memory
    seconds = time.process_time() - began
    return application(console), {"start_seconds": round(seconds, 1), "index_mb": grown >> 20}


async def milliseconds(app, address):
    path, _, query = address.partition("?")
    headers = [(b"host", b"localhost"), (b"cookie", f"massloop={SECRET.seal('cookie')}".encode())]
    scope = {"type": "http", "method": "GET", "scheme": "http", "path": path, "headers": headers}

    async def send(message):
        assert message.get("status", 200) == 200, address

    began = time.process_time()
    await app({**scope, "query_string": query.encode()}, None, send)
    return 1000 * (time.process_time() - began)


async def measure(apps, sizes):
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
    print(f"The target of {TARGET} is {'missed' if max(ratios) > TARGET else 'met'}.")


def main():
    shape = sys.argv[1] if sys.argv[1:] else "tasks"
    with ExitStack() as stack:
        folders = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2)]
        with ProcessPoolExecutor(1) as pool:
            sizes = list(pool.map(simulate, folders, (1, 100), [shape] * 2))
        # The first console only compiles the templates, which would count against the small log.
        apps, sizes = [], [sizes[0], *sizes]
        for folder, size in zip([folders[0], *folders], sizes, strict=True):
            app, cost = start(stack, folder)
            apps.append(app)
            if len(apps) > 1:
                print(json.dumps(size | cost), flush=True)
        asyncio.run(measure(apps, sizes))


if __name__ == "__main__":
    main()
