"""The task suite, from a seed: python -m benchmarks.suite FOLDER SEED

Each task is to read input.txt and write one word of it to answer.txt. Training tasks have no answer.
The family `settings` is only ever tested, and test tasks draw on words that training never sees.
"""

import json
import random
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

PROJECT = Path(__file__).with_name("suite_project")
HELD_OUT = "settings"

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
"""The file's text, what to write, and the answer."""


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


def write_suite(folder: Path, seed: int, test_seed: int, train: int = 6, test: int = 13) -> Path:
    """`train` and `test` are counts for each family. Returns the config."""
    shutil.copytree(PROJECT, folder)
    for half, (split, count, number) in enumerate(
        (("train", train, seed), ("test", test, test_seed))
    ):
        words = {kind: text.split()[half::2] for kind, text in _WORDS.items()}
        for family, make in FAMILIES.items():
            dice, made = random.Random(f"{family} {split} {number}"), dict[Made, None]()
            while len(made) < (0 if (split, family) == ("train", HELD_OUT) else count):
                made[make(dice, words)] = None
            for place, task in enumerate(made, 1):
                _write_task(folder / "tasks" / f"{family}.{split}-{place:02}", split, *task)
    return folder / "massloop.yaml"


def _write_task(folder: Path, split: str, data: str, wanted: str, answer: str) -> None:
    (folder / "inputs").mkdir(parents=True)
    (folder / "inputs" / "input.txt").write_text(f"{data}\nWhat is {wanted}?")
    (folder / "instruction.md").write_text("Read input.txt. Write the answer to answer.txt.\n")
    sealed = f'answer = "{answer}"\n' if split == "test" else ""
    toml = f'[metadata.massloop]\nsplit = "{split}"\nprotected = ["input.txt"]\n{sealed}'
    (folder / "task.toml").write_text(toml)


if __name__ == "__main__":
    print(write_suite(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[2])))
