"""What training forgets, with rehearsal and without: python -m benchmarks.retention FOLDER SEED ...

Each seed takes the demo project, with more test tasks, through its generations. A fork then trains
generation 1 again on the same dataset, with no rehearsal. The command fails if a rehearsed
generation is more than 3 points under the base on the questions of `abilities`.
"""

import argparse
import asyncio
import random
import sys
from pathlib import Path

from benchmarks.abilities import QUESTIONS, answered
from massloop import Client
from massloop.adapters.home import Home
from massloop.views.documents import GenerationStatus, RunStatus

MAX_FALL = 0.03
MORE_TESTS = 24
_WORDS = {
    "name": "Alice Bruno Elena Felix Irene Jonas Karen Lucas Nigel Olga Pablo Rosa Tara Wendy",
    "city": "Athens Berlin Cairo Havana Quito Seoul Vienna Zurich Perth Leeds Seattle Munich",
    "day": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
}
_SENTENCES = ("{name} went to {city} on {day}.", "On {day}, {name} flew to {city}.")


def add_tests(tasks: Path) -> None:
    dice = random.Random(0)
    for number in range(MORE_TESTS):
        facts = {kind: dice.choice(words.split()) for kind, words in _WORDS.items()}
        kind, task = list(facts)[number % 3], tasks / f"test-more-{number:02}"
        task.mkdir()
        sentence = dice.choice(_SENTENCES).format(**facts)
        (task / "instruction.md").write_text(f"{sentence} Write the {kind} to answer.txt.\n")
        toml = f'[metadata.massloop]\nsplit = "test"\nanswer = "{facts[kind]}"\n'
        (task / "task.toml").write_text(toml)


def show(home: Path, run: RunStatus, generation: GenerationStatus, label: str) -> int:
    """Prints a generation's figures, and returns its right answers to the unrelated questions."""
    adapter = generation.adapter_digest or ""
    right = round(sum(asyncio.run(answered(Home(home), run.settings.model, adapter))))
    test = generation.measurements.get("test")
    score = test.scores.get("correct") if test else None
    task = f"{round(score.mean * score.count)} of {score.count}" if score else "not measured"
    print(
        f"seed {run.settings.seed}, generation {generation.number} ({label}, {generation.status}): "
        f"task {task}, unrelated {right} of {len(QUESTIONS)}, probe {generation.retention}",
        flush=True,
    )
    return right


def measure(folder: Path, seed: int, generations: int) -> bool:
    home = folder / "home"
    client = Client(home)
    config = client.init(folder / "project")
    add_tests(config.with_name("tasks"))
    run = client.run(config, [f"seed={seed}", f"generations={generations}"])
    base = show(home, run, run.generations[0], "default")
    trained = [show(home, run, each, "default") for each in run.generations if each.adapter_digest]

    built = next(event for event in client.events(run.run) if event.type == "dataset_built")
    fork = client.fork(run.run, ["generations=1", "training.rehearsal=0"], at=built.sequence)
    show(home, fork, fork.generations[1], "no rehearsal")
    return min(trained) >= base - MAX_FALL * len(QUESTIONS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--generations", type=int, default=2)
    given = parser.parse_args()
    kept = [measure(given.folder.absolute() / str(s), s, given.generations) for s in given.seeds]
    sys.exit(not all(kept))
