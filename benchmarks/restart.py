"""A controller's decision and restart on a long log, beside the same at 10,000 events.

    python -m benchmarks.restart [--events N] [--keep DIR]

A restart is a new process that opens the log, reads its snapshot, the checkpoints and the tail, and
decides for each run. The tail is 0 to 2,000 events, so 1,000 is usual. A turn reads and applies one
piece of work's reports, decides, and signs, appends and applies what is due; the snapshots that
fall due meanwhile are counted in. Times are CPU time, and the two logs take turns. An upgrade is a
replay of the whole log with no signature checked again. Exits with 1 if a target is missed.
"""

import asyncio
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks.long_log import SLOTS, LongLog, Simulation, options
from massloop.adapters.log.snapshots import Snapshots
from massloop.governance.mandate import SERVICES
from massloop.method.decide import decide
from massloop.state.events import event_of
from massloop_controller.journal import Journal
from tests.support.world import KEYS

SHORT, TARGET, TARGET_MB = 10_000, 1.5, 1_000
ROUNDS, USUAL_TAIL = 5, 1_000
DRIVEN = 4_500
"""Events in one round of turns: about two cycles."""
RESTART = """
import asyncio, json, pathlib, sys, time
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from massloop.adapters.artifacts.key_value import KeyValueStore
from massloop.method.decide import decide
from massloop.method.plan import Plan
from massloop.adapters.log.open import open_log
from massloop_controller.journal import Journal

began, folder = time.process_time(), pathlib.Path(sys.argv[1])
key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(sys.argv[2]))
stores = (KeyValueStore.in_folder(folder / name) for name in ("checkpoints", "snapshots"))
journal = Journal(open_log(str(folder / "events.sqlite")), key, *stores)
asyncio.run(journal.catch_up())
plans = [Plan(run).refresh() for _, run in journal.ledger.runs() if run.active]
assert [decide(plan, {"executor": 1}, 0) for plan in plans]
print(json.dumps([time.process_time() * 1000, (time.process_time() - began) * 1000]))
"""


def restart(long):
    """Milliseconds in all, and after the imports."""
    key = KEYS["controller"].private_bytes_raw().hex()
    return json.loads(subprocess.check_output([sys.executable, "-c", RESTART, long.folder, key]))


async def driven(long, events):
    """Microseconds for each event of the turns, and for `decide` alone."""
    with long.open() as log:
        stores = map(long.key_values, ("checkpoints", "snapshots"))
        journal, world = Journal(log, KEYS["controller"], *stores), Simulation()
        await journal.catch_up()
        (run,) = (run for _, run in journal.ledger.runs() if run.active)
        world.state, world.clock = run.state, run.last_ms
        plan = world.plan
        journal.watchers.append(lambda record, _: plan.note(event_of(record.data)))
        began, others, deciding = time.process_time(), 0.0, []
        while journal.accepted < events:
            if records := world.due(SLOTS):
                await journal.append(run.state.id, *records)
            paused = time.thread_time()
            decide(world.plan, dict.fromkeys(SERVICES, 1), world.clock)
            deciding.append(time.thread_time() - paused)
            log.append(run.state.id, *world.reports())
            others += time.thread_time() - paused
            await journal.catch_up()
        await journal.wait_for_snapshot()
        assert not journal.set_aside
    each = (time.process_time() - began - others) / journal.accepted
    return each * 1e6, statistics.fmean(deciding) * 1e6


def drive(long, events=DRIVEN):
    return asyncio.run(driven(long, events))


def upgrade(long):
    """Seconds to replay the whole log and write its snapshot."""
    began = time.process_time()
    long.replay(Snapshots(long.key_values("snapshots"), "controller", KEYS["controller"]))
    return [time.process_time() - began]


def with_peak(measure, *arguments):
    figures = measure(*arguments)
    peak_kb = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return *figures, int(peak_kb) * 1024 / 1e6


def apart(measure, *arguments):
    """The figures of `measure` in a new process, and then its peak memory in megabytes."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(with_peak, measure, *arguments).result()


def medians(measure, logs, rounds=ROUNDS):
    """For each figure that `measure` gives: its median on each log."""
    taken = [[measure(long) for long in logs] for _ in range(rounds)]
    figures = [map(statistics.median, zip(*own, strict=True)) for own in zip(*taken, strict=True)]
    return list(zip(*figures, strict=True))


def main():
    with options(__doc__) as (events, folder), tempfile.TemporaryDirectory() as scratch:
        logs = []
        for number, size in enumerate((SHORT, events)):
            kept = LongLog.within(folder, size).folder
            logs.append(LongLog(shutil.copytree(kept, Path(scratch, str(number))), size))
        upgrading, upgrading_peak = medians(partial(apart, upgrade), logs, rounds=1)
        stored = [long.key_values("snapshots").list()[0].size / 1000 for long in logs]
        mandates = [len(long.key_values("checkpoints").list()) for long in logs]
        _, bare = medians(restart, logs)
        for long in logs:
            apart(drive, long, USUAL_TAIL)
        whole, own = medians(restart, logs)
        turn, decision, peak = medians(partial(apart, drive), logs, rounds=3)

    def near(short, long):
        return long <= short * TARGET

    def small(_, long):
        return long < TARGET_MB

    print(
        f"Targets: a ratio of {TARGET}, and {TARGET_MB:,} MB.\n{'events':40}{SHORT:10,}{events:12,}"
    )
    rows = (
        ("decide alone, us", decision, near),
        ("a turn, for each event, us", turn, near),
        ("a restart, ms", whole, near),
        ("  less Python's start and imports, ms", own, None),
        ("  and with no tail, ms", bare, None),
        ("peak memory, MB", peak, small),
        ("an upgrade, s", upgrading, None),
        ("  its peak memory, MB", upgrading_peak, small),
        ("the snapshot, kB", stored, None),
        ("mandates", mandates, None),
    )
    for name, (short, long), holds in rows:
        verdict = ("met" if holds(short, long) else "missed") if holds else ""
        print(f"{name:40}{short:10,.1f}{long:12,.1f}{long / short:8.2f}  {verdict}")
    return int(not all(holds(*figures) for _, figures, holds in rows if holds))


if __name__ == "__main__":
    sys.exit(main())
