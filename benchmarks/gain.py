"""Two generations on the suite, measured: python -m benchmarks.gain FOLDER SEED [KEY=VALUE ...]

The test tasks are the development ones. The folder keeps the project, its home and summary.json.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

from benchmarks.abilities import answered
from benchmarks.suite import write_suite
from massloop import Client
from massloop.client.outside.figures import share_of
from massloop.home import Home
from massloop_cli.progress import progress
from massloop_cli.reports import print_run
from massloop_cli.study_reports import print_measured

DEVELOPMENT_TESTS = 0


def main(folder: Path, seed: int, overrides: list[str]) -> bool:
    started, client = time.monotonic(), Client(folder / "home")
    config = write_suite(folder / "project", seed, DEVELOPMENT_TESTS)
    with progress() as watch:
        status = client.run(config, [f"seed={seed}", *overrides], watch=watch)
    print_run(status)
    measured = client.measure(status.run)
    print_measured(measured)
    abilities = []
    for each in measured.generations:
        adapter = status.generations[each.generation].adapter_digest or ""
        right = asyncio.run(answered(Home(folder / "home"), status.settings.model, adapter))
        print(f"Generation {each.generation}: {sum(right):.0f} of {len(right)} unrelated questions")
        abilities.append(share_of(right).model_dump())
    summary = {"seed": seed, "overrides": overrides, "seconds": round(time.monotonic() - started)}
    summary |= {"measured": measured.model_dump(mode="json"), "abilities": abilities}
    (folder / "summary.json").write_text(json.dumps(summary))
    return status.stop_reason == "completed"


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]).absolute(), int(sys.argv[2]), sys.argv[3:]))
