"""A restart from a snapshot beside one that reads the whole log: python -m benchmarks.restart"""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from massloop.artifacts.shelf import Shelf
from massloop.log.fold import Fold
from massloop.log.open import open_log
from massloop.log.port import EventLog
from massloop.log.snapshots import Snapshots
from tests.fakes.world import KEYS, World, task

TASKS, GENERATIONS = 40, 4


def restart(log: EventLog, snapshots: Snapshots | None) -> float:
    began = time.process_time()
    with closing(Fold(log, snapshots)) as fold:
        fold.advance()
    return time.process_time() - began


def main() -> None:
    world = World([task(f"t{number}") for number in range(TASKS)], generations=GENERATIONS)
    world.finish(slots=8)
    with tempfile.TemporaryDirectory() as folder, closing(open_log(f"{folder}/log")) as log:
        log.append(world.state.id, *world.log)
        snapshots = Snapshots(Shelf.in_folder(Path(folder, "s")), "controller", KEYS["controller"])
        whole = restart(log, None)
        restart(log, snapshots)
        short = restart(log, snapshots)
        (stored,) = snapshots.shelf.list()
    print(f"{len(world.log):,} events of {TASKS} tasks, {sum(map(len, world.log)):,} bytes")
    print(f"whole log {whole:.2f} s of CPU, snapshot {short:.3f} s: {whole / short:.0f} times less")
    print(f"the snapshot has {stored.size:,} bytes")


if __name__ == "__main__":
    main()
