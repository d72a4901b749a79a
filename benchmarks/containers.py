"""What a warm container adds to an episode and to a command, over this machine's own sandbox.

python -m benchmarks.containers IMAGE
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path
from statistics import median

from massloop.adapters.artifacts.store import ArtifactStore, ObjectArtifacts
from massloop.adapters.sandbox.open import environment_for
from massloop.adapters.sandbox.port import Command, Environment
from massloop.domain.environment import EnvironmentSpec
from massloop.domain.settings import SandboxSettings

COMMANDS = 10


async def episode(environment: Environment, store: ArtifactStore) -> tuple[float, float]:
    """Seconds for an episode of one command, and for each further command."""
    with tempfile.TemporaryDirectory() as folder:
        command = Command("echo a > here; echo b > /tmp/elsewhere", Path(folder), 60)
        began, further = time.perf_counter(), []
        async with environment.open(EnvironmentSpec(), store) as sandbox:
            await sandbox.load(command.workspace, None)
            for _ in range(1 + COMMANDS):
                start = time.perf_counter()
                if (ended := await sandbox.run(command)).status:
                    raise RuntimeError(ended.output)
                further.append(time.perf_counter() - start)
            await sandbox.save(command.workspace)
        return time.perf_counter() - began - sum(further[1:]), median(further[1:])


async def compare(image: str, repeats: int, folder: Path) -> None:
    store = ObjectArtifacts.in_folder(folder)
    host, container = (environment_for(SandboxSettings(image=name)) for name in (None, image))
    times = []
    for _ in range(1 + repeats):  # The first warms both up.
        times.append((await episode(host, store), await episode(container, store)))
        await asyncio.sleep(1)  # The container is removed after its episode has ended.
    for place, what in enumerate(("an episode", "a command")):
        theirs, ours = (median(pair[side][place] for pair in times[1:]) for side in (0, 1))
        print(
            f"{what}: {1000 * theirs:.0f} ms on the host, {1000 * ours:.0f} ms in a container, "
            f"{1000 * (ours - theirs):+.0f} ms"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image")
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(compare(arguments.image, arguments.repeats, Path(folder)))


if __name__ == "__main__":
    main()
