"""The two tasks, as projects.

Every setting was chosen on development rows: Banking77's seeds from 101, with test rows from its
train.csv, and the articles of XQuAD that training rows come from.
"""

import csv
import json
from collections.abc import Iterable
from pathlib import Path
from random import Random

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
INTENTS, HOLDOUT_ROWS, TEST_ROWS = 10, 30, 200
DEVELOPMENT_SEEDS = 101
PARAGRAPH_WORDS, DEVELOPMENT_QUESTIONS = 130, 260

Row = dict[str, str]
Splits = dict[str, list[Row]]

CONFIG = {
    "model": {"name": MODEL},
    "signal": "self",
    "generations": 2,
    # What two cores can afford. Nothing else differs from a list's defaults.
    "judge": {"max_tokens": 40},
    "search": {"race": {"heats": 1, "candidates": 3, "tasks": 64}},
}


def banking77(data: Path, seed: int) -> tuple[Splits, dict[str, object], dict[str, object]]:
    """A seed draws its own intents."""

    def read(name: str) -> list[Row]:
        with (data / "banking77" / name).open(newline="", encoding="utf-8") as file:
            rows = csv.DictReader(file)
            return [{"input": row["text"].strip(), "answer": row["category"]} for row in rows]

    dice, pool = Random(seed), read("train.csv")
    intents = sorted(dice.sample(sorted({row["answer"] for row in pool}), INTENTS))

    def drawn(rows: list[Row]) -> list[Row]:
        own = list({row["input"]: row for row in rows if row["answer"] in intents}.values())
        return dice.sample(own, len(own))

    pool = drawn(pool)
    test = (pool[::-1] if seed >= DEVELOPMENT_SEEDS else drawn(read("test.csv")))[:TEST_ROWS]
    pool = [row for row in pool if row["input"] not in {each["input"] for each in test}]
    splits = {"train": pool[HOLDOUT_ROWS:][:120], "holdout": pool[:HOLDOUT_ROWS], "test": test}
    tasks = {
        "instruction": "Name the intent of this message from a bank's customer.",
        "choices": intents,
    }
    return splits, tasks, {"learning_rate": 2e-3, "steps": 20, "windows_per_step": 8}


def xquad(data: Path, seed: int) -> tuple[Splits, dict[str, object], dict[str, object]]:
    """Multiple choice: a question's choices are the answers to all of its paragraph's questions."""
    articles = json.loads((data / "xquad" / "xquad.en.json").read_bytes())["data"]
    early: list[list[Row]] = []
    late: list[list[Row]] = []
    for article in Random(0).sample(articles, len(articles)):
        part = early if sum(map(len, early)) < DEVELOPMENT_QUESTIONS else late
        part += filter(None, map(_questions, article["paragraphs"]))
    pool = _joined(Random(seed).sample(early, len(early)))
    test = (pool[::-1][:100] if seed >= DEVELOPMENT_SEEDS else _joined(late))[:TEST_ROWS]
    splits = {"train": pool[HOLDOUT_ROWS:][:100], "holdout": pool[:HOLDOUT_ROWS], "test": test}
    tasks: dict[str, object] = {
        "instruction": "Answer the question about the paragraph.",
        "choice_marker": "-",
    }
    return splits, tasks, {"learning_rate": 1e-3, "steps": 16, "windows_per_step": 5}


def _questions(paragraph: dict) -> list[Row]:
    answers = [(qa["question"].strip(), qa["answers"][0]["text"]) for qa in paragraph["qas"]]
    choices = sorted({answer for _, answer in answers})
    if len(paragraph["context"].split()) > PARAGRAPH_WORDS or len(choices) < 3:
        return []
    shown = "\n".join([paragraph["context"], "", *(f"- {choice}" for choice in choices)])
    return [
        {"input": f"{shown}\n\nQuestion: {question}", "answer": answer}
        for question, answer in dict(answers[:6]).items()
    ]


def _joined(paragraphs: Iterable[list[Row]]) -> list[Row]:
    return [row for rows in paragraphs for row in rows]


TASKS = {"banking77": banking77, "xquad": xquad}


def write_project(name: str, data: Path, seed: int, folder: Path) -> dict[str, str]:
    """Writes massloop.yaml and its lists. Returns each input's right answer."""
    splits, tasks, training = TASKS[name](data, seed)
    folder.mkdir(parents=True, exist_ok=True)
    for split, rows in splits.items():
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    files = {split: f"{split}.jsonl" for split in splits}
    config = CONFIG | {
        "seed": seed,
        "tasks": {"from": files, "input": "input", "answer": "answer", **tasks},
        "training": training | {"warmup_steps": 2, "rehearsal": 2},
    }
    (folder / "massloop.yaml").write_text(json.dumps(config, indent=2))
    return {row["input"]: row["answer"] for rows in splits.values() for row in rows}
