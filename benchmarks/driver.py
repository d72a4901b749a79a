"""The driver's CPU time for a turn that folds one handoff, as runs pile up and attempts widen.

    python benchmarks/driver.py

Each figure is a ratio to a controller with no finished run and 8 attempts out. Exits with 1 if one
is over its bound.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from massloop.v1.results_pb2 import HandoffChecked
from massloop_controller import limits
from tests.controller.rig import Rig, forever

CASES = {(0, 8): 1.0, (500, 8): 1.25, (0, 1_000): 3.0}
"""From finished runs and attempts out, to the bound."""
TURNS = 200


async def prepared(folder, finished, attempts):
    rig = Rig(folder)
    rig.add("x")
    for _ in range(finished):
        run = await rig.start()
        while not run.completed:
            await rig.driver.turn()
    rig.script = forever
    await rig.start(tasks=attempts, executors={"slots": attempts})
    while len(rig.jobs) < finished + attempts:
        await rig.driver.turn()
    return rig


async def turn_ms(rig):
    await rig.jobs[-1].report(HandoffChecked())
    start = time.process_time()
    await rig.driver.turn()
    return (time.process_time() - start) * 1000


async def measure(folder):
    limits.BURST = 10_000
    rigs = [await prepared(folder / str(at), *case) for at, case in enumerate(CASES)]
    rounds = [[await turn_ms(rig) for rig in rigs] for _ in range(TURNS)]
    for rig in rigs:
        await rig.driver.calls.close()
        await rig.fleet.processes["x"].real.drain(0)
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main():
    with tempfile.TemporaryDirectory() as folder:
        medians = asyncio.run(measure(Path(folder)))
    for ((finished, attempts), bound), median in zip(CASES.items(), medians, strict=True):
        ratio = f"ratio {median / medians[0]:.2f}, bound {bound}"
        print(f"{finished} finished runs, {attempts} attempts out: {median:.2f} ms; {ratio}")
    return int(any(m / medians[0] > b for m, b in zip(medians, CASES.values(), strict=True)))


if __name__ == "__main__":
    sys.exit(main())
