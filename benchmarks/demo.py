"""The demo project on several seeds: python -m benchmarks.demo [SEED ...]

Memory is the peak of the summed proportional set sizes of the command and its descendants.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.gates import report
from massloop import Client


def measure(seed: int, folder: Path) -> bool:
    config = Client().init(folder / "demo")
    command = [sys.executable, "-m", "massloop_cli", "run", str(config), "--json"]
    command += ["--home", str(folder / "home"), "--set", f"seed={seed}"]
    started, peak = time.monotonic(), 0
    with (folder / "status.json").open("w") as out:
        run = psutil.Popen(command, stdout=out, stderr=subprocess.DEVNULL)
        while run.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [run, *run.children(recursive=True)]
                peak = max(peak, sum(process.memory_full_info().pss for process in family))
            time.sleep(4)
    seconds = time.monotonic() - started
    status = json.loads((folder / "status.json").read_text())
    tests = [g["measurements"]["test"] for g in status["generations"] if g["measurements"]]
    right = [str(round(test["scores"]["correct"]["mean"] * test["tasks"])) for test in tests]
    print(
        f"seed {seed}: {status['stop_reason']}, {seconds:.0f} s, {peak / 1e9:.1f} GB, "
        f"{' -> '.join(right)} of {tests[0]['tasks']} right {status['detail']}",
        flush=True,
    )
    report(Client(folder / "home"))
    return bool(status["stop_reason"] == "completed")


if __name__ == "__main__":
    reached = []
    for seed in map(int, sys.argv[1:] or range(5)):
        with tempfile.TemporaryDirectory() as folder:
            reached.append(measure(seed, Path(folder)))
    sys.exit(not all(reached))
