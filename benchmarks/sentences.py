"""Tasks of the demo project's kind, from a seed, and a search-only project made of them."""

import json
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

import yaml

from massloop.client.init import write_demo

_WORDS = {
    "name": "Anna Boris Carla David Elena Felix Grace Henry Irene Jonas Karen Lucas Maria Nigel "
    "Olga Pablo Rosa Simon Tara Victor Wendy Yusuf Alice Bruno",
    "city": "Athens Berlin Cairo Dublin Geneva Havana Lisbon Madrid Nairobi Oslo Prague Quito Rome "
    "Seoul Tokyo Vienna Warsaw Zurich Boston Denver Milan Naples Perth Toronto",
}
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_VERBS = ("went to", "drove to", "flew to", "moved to", "arrived in")
_FORMS = ("{name} {verb} {city} on {day}.", "On {day}, {name} {verb} {city}.")
KINDS = ("city", "day", "name")


@dataclass(frozen=True)
class Sentence:
    id: str
    instruction: str
    answer: str
    wrong: tuple[str, ...]
    """The sentence's other words that meet the contract."""


def sentences(split: str, seed: int, count: int) -> list[Sentence]:
    """Kinds and forms take turns. Test tasks have names and cities that no other split has."""
    dice, made = random.Random(f"{split} {seed}"), []
    words = {kind: text.split()[split == "test" :: 2] for kind, text in _WORDS.items()}
    for number in range(count):
        facts = {kind: dice.choice(words.get(kind, _DAYS)) for kind in KINDS}
        text = _FORMS[number % len(_FORMS)].format(verb=dice.choice(_VERBS), **facts)
        kind = KINDS[number % len(KINDS)]
        answer = facts.pop(kind)
        instruction = f"{text} Write the {kind} to answer.txt."
        made.append(Sentence(f"{split}-{number:02}", instruction, answer, tuple(facts.values())))
    return made


def write_project(folder: Path, tasks: list[Sentence]) -> Path:
    """The demo project, for search only, with these tasks and no answers."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_demo(folder)
    shutil.rmtree(folder / "tasks")
    rows = (json.dumps({"id": task.id, "instruction": task.instruction}) for task in tasks)
    (folder / "tasks.jsonl").write_text("\n".join(rows))

    workflow = yaml.safe_load((folder / "workflow.yaml").read_text())
    (agent,) = workflow["agents"]
    # A staged search would rename it so, and then start from other prompts than its peer.
    agent["id"] = "predictor"
    workflow["orchestrator_exemplars"][0]["calls"][0]["arguments"]["agent"] = agent["id"]
    # A small model follows an exemplar far less well if its arguments are in another order.
    (folder / "workflow.yaml").write_text(yaml.safe_dump(workflow, sort_keys=False))

    config = yaml.safe_load((folder / "massloop.yaml").read_text())
    config |= {"tasks": "tasks.jsonl", "generations": 1, "training": {"enabled": False}}
    config["collection"]["against_bare"] = "skip"
    config["judge"]["tests"] = 0
    (folder / "massloop.yaml").write_text(yaml.safe_dump(config))
    return folder / "massloop.yaml"
