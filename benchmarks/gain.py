"""Take the base model through the suite, and measure it: python -m benchmarks.gain FOLDER SEED

The folder keeps the project, its home and summary.json.
"""

import argparse
import asyncio
import json
import sys
import time
from pathlib import Path

from benchmarks import suite
from benchmarks.abilities import answered
from benchmarks.hindsight import hindsight
from massloop import Client
from massloop.adapters.home import Home
from massloop_cli.printing.runs import print_run
from massloop_cli.printing.studies import print_measured
from massloop_cli.progress import progress

FINAL_TESTS = 1225

# Each ablation plays about as many episodes as the whole loop's first cycle, and trains as long.
_UNSEARCHED = [
    "generations=1",
    "search.iterations=0",
    "judge.tests=0",
    "collection.episodes=6",
    "collection.against_bare=skip",
]
# With all that are fit kept, nothing is judged, and training draws among them at random.
_UNJUDGED = [*_UNSEARCHED, "collection.keep=6"]
VARIANTS = {
    "whole": [],
    "no-search": _UNSEARCHED,
    "no-judge": _UNJUDGED,
    "random": [*_UNJUDGED, "contract=null"],
    "single-agent": [*_UNJUDGED, "workflow=alone.yaml", "episode.orchestration=free"],
}


def main(folder: Path, seed: int, variant: str, test_seed: int, overrides: list[str]) -> bool:
    started, client, home = time.monotonic(), Client(folder / "home"), Home(folder / "home")
    train = suite.draw("train", seed, suite.TRAINING)
    test = suite.draw("test", test_seed, suite.TESTS)
    config = suite.write_suite(folder / "project", train, test)
    with progress() as watch:
        status = client.run(config, [f"seed={seed}", *VARIANTS[variant], *overrides], watch=watch)
    print_run(status)
    measured = client.measure(status.run)
    print_measured(measured)

    answers = {name: answer for name, (_, _, answer) in (train | test).items()}
    tallies, generations = hindsight(client, status.run, home.artifacts(), answers), []
    for each in measured.generations:
        tally = tallies[each.generation]
        adapter = status.generations[each.generation].adapter_digest or ""
        tally["unrelated"] = asyncio.run(answered(home, status.settings.model, adapter))
        counts = {name: [sum(values), len(values)] for name, values in tally.items()}
        shown = ", ".join(f"{name} {hits:g} of {tries}" for name, (hits, tries) in counts.items())
        print(f"Generation {each.generation}: {shown}")
        figures = each.model_dump(include={"score", "gain", "output_tokens", "delegation"})
        groups = {name: group.model_dump()["score"] for name, group in each.groups.items()}
        generations.append(figures | {"families": groups, "counts": counts})
    summary = {
        "variant": variant,
        "seed": seed,
        "test_seed": test_seed,
        "overrides": overrides,
        "seconds": round(time.monotonic() - started),
        "usage": status.usage.model_dump(),
        "generations": generations,
    }
    (folder / "summary.json").write_text(json.dumps(summary) + "\n")
    return status.stop_reason == "completed"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("seed", type=int)
    parser.add_argument("--variant", choices=VARIANTS, default="whole")
    parser.add_argument("--development", action="store_true", help="test on the tasks for tuning")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    tests = suite.DEVELOPMENT if given.development else FINAL_TESTS
    sys.exit(not main(given.folder.absolute(), given.seed, given.variant, tests, given.set))
