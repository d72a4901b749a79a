"""How fast a bundle verifies, beside bare Ed25519 checking of its records, and in how much memory.

    python -m benchmarks.audit [TASKS ...]

Each size is a simulated run of two generations, with small real artifacts. Times are CPU time.
Exits with 1 if the target is missed.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from massloop.audit.verify import verify_bundle
from massloop.v1.events_pb2 import SignedEvent
from tests.support.recorded import TRUST, Recorded

TARGET = 0.6
ROUNDS = 5
PEAK = """
import pathlib, sys
from massloop.audit.verify import verify_bundle
assert verify_bundle(pathlib.Path(sys.argv[1]), sys.argv[2]).ok
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def simulate(tasks):
    splits = {f"task-{n}": "train" if n % 5 else "holdout" for n in range(tasks)}
    collection = {"episodes": 6, "keep": 4, "against_bare": "skip"}
    world = Recorded(splits, generations=2, search={"iterations": 3}, collection=collection)
    while world.run.active and not world.run.blocked:
        world.control(world.due(slots=8))
        while world.in_flight:
            world.land(world.in_flight.pop(0))
    assert world.run.completed
    return world


def bare_seconds(records):
    """Nothing but the signatures: records are parsed, and keys loaded, before the clock starts."""
    checks = [
        (Ed25519PublicKey.from_public_bytes(s.key), s.signature, b"massloop.event\0" + s.body)
        for s in map(SignedEvent.FromString, records)
    ]
    start = time.process_time()
    for key, signature, message in checks:
        key.verify(signature, message)
    return time.process_time() - start


def verify_seconds(path):
    start = time.process_time()
    assert verify_bundle(path, TRUST).ok
    return time.process_time() - start


def measure(world, path, without_bulk):
    world.export(path, without_bulk=without_bulk)
    rounds = [(bare_seconds(world.log), verify_seconds(path)) for _ in range(ROUNDS)]
    ratios = sorted(round(bare / full, 2) for bare, full in rounds)
    bare, full = (statistics.median(seconds) for seconds in zip(*rounds, strict=True))
    peak_kb = int(subprocess.check_output([sys.executable, "-c", PEAK, path, TRUST]))
    return {
        "events": len(world.log),
        "artifacts": world.exported.artifacts,
        "without_bulk": without_bulk,
        "bare_per_second": round(len(world.log) / bare),
        "verified_per_second": round(len(world.log) / full),
        "ratio": statistics.median(ratios),
        "ratio_range": [ratios[0], ratios[-1]],
        "peak_mb": round(peak_kb / 1024, 1),
    }


def main():
    ratios = []
    for tasks in map(int, sys.argv[1:] or (10, 100)):
        world = simulate(tasks)
        for without_bulk in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                result = measure(world, Path(folder) / "bundle.zip", without_bulk)
            print(json.dumps(result), flush=True)
            ratios.append(result["ratio"])
    print(f"The target of {TARGET} is {'missed' if min(ratios) < TARGET else 'met'}.")
    return int(min(ratios) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
