"""The task suite, from a seed: python -m benchmarks.suite FOLDER SEED

Each task is to read input.txt, which ends in a question, and write one word of it to answer.txt.
Training tasks have no answer. The family `settings` is only ever tested, and test tasks draw on
words that training never sees.
"""

import json
import random
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

PROJECT = Path(__file__).with_name("suite_project")
HELD_OUT = "settings"
TRAINING, TESTS = 6, 13
"""Tasks of each family."""
DEVELOPMENT = 0
"""The seed of the test tasks that the project's settings were tuned on."""

_WORDS = {
    "name": "Anna Boris Carla David Elena Felix Grace Henry Irene Jonas Karen Lucas Maria Nigel "
    "Olga Pablo Rosa Simon Tara Victor Wendy Yusuf Alice Bruno",
    "city": "Athens Berlin Cairo Dublin Geneva Havana Lisbon Madrid Nairobi Oslo Prague Quito Rome "
    "Seoul Tokyo Vienna Warsaw Zurich Boston Denver Milan Naples Perth Toronto",
    "colour": "red blue green yellow purple orange black white brown pink grey silver",
    "animal": "cat dog horse rabbit tiger sheep goat mouse eagle whale zebra camel otter fox",
    "fruit": "apple pear plum cherry lemon mango peach grape melon banana fig lime",
}
Words = dict[str, list[str]]
Made = tuple[str, str, str]
"""The file's text, what is asked for, and the answer."""


def _note(dice: random.Random, words: Words) -> Made:
    facts = {kind: dice.choice(words[kind]) for kind in ("name", "city", "animal")}
    text = dice.choice(
        (
            "{name} took the {animal} to {city}.",
            "In {city}, {name} saw a {animal}.",
            "A {animal} followed {name} around {city}.",
        )
    )
    kind = dice.choice(list(facts))
    return text.format(**facts), f"the {kind}", facts[kind]


def _record(dice: random.Random, words: Words) -> Made:
    facts = {kind: dice.choice(words[kind]) for kind in dice.sample(list(words), 3)}
    kind = dice.choice(list(facts))
    return "\n".join(f"{key}: {value}" for key, value in facts.items()), f"the {kind}", facts[kind]


def _list(dice: random.Random, words: Words) -> Made:
    kinds = dice.sample(("colour", "animal", "fruit", "city"), 3)
    items, place = [dice.choice(words[kind]) for kind in kinds], dice.randrange(3)
    return ", ".join(items), f"the {kinds[place]}", items[place]


def _table(dice: random.Random, words: Words) -> Made:
    kind = dice.choice(("city", "colour", "fruit"))
    rows = list(zip(dice.sample(words["name"], 2), dice.sample(words[kind], 2), strict=True))
    name, value = dice.choice(rows)
    return "\n".join(map(",".join, [("name", kind), *rows])), f"{name}'s {kind}", value


def _settings(dice: random.Random, words: Words) -> Made:
    facts = {kind: dice.choice(words[kind]) for kind in dice.sample(list(words), 3)}
    kind = dice.choice(list(facts))
    return json.dumps(facts), f"the {kind}", facts[kind]


FAMILIES: dict[str, Callable[[random.Random, Words], Made]] = {
    "note": _note,
    "record": _record,
    "list": _list,
    "table": _table,
    HELD_OUT: _settings,
}


def draw(split: str, seed: int, count: int) -> dict[str, Made]:
    """`count` tasks of each family, by id. No other test repeats a development task."""
    words = {kind: text.split()[split == "test" :: 2] for kind, text in _WORDS.items()}
    tuned_on = split == "test" and seed != DEVELOPMENT
    seen = set(draw(split, DEVELOPMENT, TESTS).values() if tuned_on else ())
    tasks = {}
    for family, make in FAMILIES.items():
        dice = random.Random(f"{family} {split} {seed}")
        for place in range(1, 1 if (split, family) == ("train", HELD_OUT) else count + 1):
            while (task := make(dice, words)) in seen:
                pass
            seen.add(task)
            tasks[f"{family}.{split}-{place:02}"] = task
    return tasks


def write_suite(folder: Path, train: dict[str, Made], test: dict[str, Made]) -> Path:
    """Returns the config."""
    shutil.copytree(PROJECT, folder)
    for split, tasks in (("train", train), ("test", test)):
        for name, task in tasks.items():
            _write_task(folder / "tasks" / name, split, *task)
    return folder / "massloop.yaml"


def _write_task(folder: Path, split: str, data: str, wanted: str, answer: str) -> None:
    (folder / "inputs").mkdir(parents=True)
    (folder / "inputs" / "input.txt").write_text(f"{data}\nWhat is {wanted}?")
    (folder / "instruction.md").write_text("Read input.txt. Write the answer to answer.txt.\n")
    sealed = f'answer = "{answer}"\n' if split == "test" else ""
    toml = f'[metadata.massloop]\nsplit = "{split}"\nprotected = ["input.txt"]\n{sealed}'
    (folder / "task.toml").write_text(toml)


if __name__ == "__main__":
    seed = int(sys.argv[2])
    print(write_suite(Path(sys.argv[1]), draw("train", seed, TRAINING), draw("test", seed, TESTS)))
