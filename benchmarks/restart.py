"""A controller's decision and restart on a long log, beside the same at 10,000 events.

    python -m benchmarks.restart [--events N] [--keep DIR]

A restart is a new process that opens the log, reads its snapshot, the checkpoints and the tail, and
decides for each run. The tail is 0 to 2,000 events, so 1,000 is usual. A turn reads and folds one
piece of work's reports, decides, and signs, appends and folds what is due; the snapshots that fall
due meanwhile are counted in. Times are CPU time, and the two logs take turns.
"""

import asyncio
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.long_log import SLOTS, LongLog, Simulation, options
from massloop.core.decide import decide
from massloop.core.mandate import SERVICES
from massloop.log.snapshots import Snapshots
from massloop_controller.journal import Journal
from tests.fakes.world import KEYS

SHORT, TARGET, TARGET_MB = 10_000, 1.5, 1_000
ROUNDS, USUAL_TAIL = 5, 1_000
DRIVEN = 4_500
"""Events in one round of turns: about two cycles."""
RESTART = """
import asyncio, json, pathlib, sys, time
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from massloop.artifacts.shelf import Shelf
from massloop.core.decide import decide
from massloop.log.open import open_log
from massloop_controller.journal import Journal

began, folder = time.process_time(), pathlib.Path(sys.argv[1])
key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(sys.argv[2]))
shelves = (Shelf.in_folder(folder / name) for name in ("checkpoints", "snapshots"))
journal = Journal(open_log(str(folder / "events.sqlite")), key, *shelves)
asyncio.run(journal.catch_up())
assert any([decide(run, {"executor": 1}, 0) and run.active for _, run in journal.ledger.runs()])
print(json.dumps([time.process_time() * 1000, (time.process_time() - began) * 1000]))
"""


def restart(long):
    """Milliseconds in all, and after the imports."""
    key = KEYS["controller"].private_bytes_raw().hex()
    return json.loads(subprocess.check_output([sys.executable, "-c", RESTART, long.folder, key]))


async def driven(long, events):
    """Microseconds for each event of the turns, and for `decide` alone."""
    with long.open() as log:
        shelves = map(long.shelf, ("checkpoints", "snapshots"))
        journal, world = Journal(log, KEYS["controller"], *shelves), Simulation()
        await journal.catch_up()
        (run,) = (run for _, run in journal.ledger.runs() if run.active)
        world.state, world.clock = run.state, run.last_ms
        began, others, deciding = time.process_time(), 0.0, []
        while journal.accepted < events:
            if records := world.due(SLOTS):
                await journal.append(run.state.id, *records)
            paused = time.thread_time()
            decide(run, dict.fromkeys(SERVICES, 1), world.clock)
            deciding.append(time.thread_time() - paused)
            log.append(run.state.id, *world.reports())
            others += time.thread_time() - paused
            await journal.catch_up()
        for thread in threading.enumerate():
            if thread.name == "massloop-snapshot":
                thread.join()
        assert not journal.set_aside
    each = (time.process_time() - began - others) / journal.accepted
    return each * 1e6, statistics.fmean(deciding) * 1e6


def drive(long, events):
    """And the process's peak memory in megabytes."""
    figures = asyncio.run(driven(long, events))
    peak_kb = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return *figures, int(peak_kb) * 1024 / 1e6


def drive_apart(long, events=DRIVEN):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(drive, long, events).result()


def medians(measure, logs, rounds=ROUNDS):
    """For each figure that `measure` gives: its median on each log."""
    taken = [[measure(long) for long in logs] for _ in range(rounds)]
    figures = [map(statistics.median, zip(*own, strict=True)) for own in zip(*taken, strict=True)]
    return list(zip(*figures, strict=True))


def main():
    with options(__doc__) as (events, folder), tempfile.TemporaryDirectory() as scratch:
        logs = []
        for name, kept in enumerate(LongLog.within(folder, size) for size in (SHORT, events)):
            ledger = kept.fold(Snapshots(kept.shelf("snapshots"), "controller", KEYS["controller"]))
            logs.append(
                LongLog(shutil.copytree(kept.folder, Path(scratch, str(name))), kept.events)
            )
        stored = [long.shelf("snapshots").list()[0].size / 1000 for long in logs]
        _, bare = medians(restart, logs)
        for long in logs:
            drive_apart(long, USUAL_TAIL)
        whole, own = medians(restart, logs)
        turn, decision, peak = medians(drive_apart, logs, rounds=3)

    runs = [run for _, run in ledger.runs()]
    longest = max(len(run.generations) for run in runs) - 1
    print(f"The long log has {len(runs)} runs, and the last has {longest} generations.")
    print(f"{'':40}{SHORT:10,}{events:12,}   ratio")
    for name, (short, long), target in (
        ("decide alone, us", decision, TARGET),
        ("a turn, for each event, us", turn, TARGET),
        ("a restart, ms", whole, TARGET),
        ("  less Python's start and imports, ms", own, TARGET),
        ("  and with no tail, ms", bare, None),
        ("the snapshot, kB", stored, None),
        ("peak memory, MB", peak, None),
    ):
        verdict = (
            f"; target {target} {'met' if long <= short * target else 'missed'}" if target else ""
        )
        print(f"{name:40}{short:10,.1f}{long:12,.1f}   {long / short:.2f}{verdict}")
    print(f"The target of {TARGET_MB:,} MB is {'met' if peak[1] < TARGET_MB else 'missed'}.")


if __name__ == "__main__":
    main()
