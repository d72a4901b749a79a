"""The three tasks: their rows, their one-line instructions, their metrics and their budgets.

Development and test rows are the same on every seed. A seed draws the training rows.
"""

import csv
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from benchmarks.peers.metrics import exact, token_f1

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PORT = 8377
DEV_ROWS, TEST_ROWS = 100, 200
VALIDATION_ROWS = 25
"""What a peer sets aside of its training rows. More would leave it only a few candidates."""
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
ANSWER_TOKENS = 24
PROPOSAL_TOKENS = 256
CALLS_AT_ONCE = 16
PARAGRAPH_WORDS = 120
PUZZLE = "family_relationships"
"""Chosen before any score was seen: of reasoning-gym's tasks whose answer is one word, with 3 to 20
values in 40 rows, it has the shortest questions."""


@dataclass(frozen=True)
class Row:
    text: str
    answer: str


@dataclass(frozen=True)
class Rows:
    pool: list[Row]
    """What training rows are drawn from."""
    dev: list[Row]
    test: list[Row]
    choices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Task:
    instruction: str
    read: Callable[[Path], Rows]
    metric: Callable[[str, str], float]
    """Of a reply and the right answer, from 0 to 1."""
    training_rows: int
    tokens: int
    """For all that a system does before it is tested."""
    neighbours: tuple[int, ...] = (3,)
    """The values of k that KNNFewShot is tried with. Its documentation has 3."""

    def training(self, rows: Rows, seed: int) -> list[Row]:
        return Random(seed).sample(rows.pool, self.training_rows)

    def judged(self, reply: str, answer: str) -> tuple[float, str]:
        """The score, and the feedback that every optimizer may read."""
        score = self.metric(reply.strip(), answer)
        return score, "Correct." if score == 1 else f"The correct answer is: {answer}"


def banking77(data: Path) -> Rows:
    def read(name: str) -> list[Row]:
        with (data / "banking77" / name).open(newline="", encoding="utf-8") as file:
            rows = [Row(row["text"].strip(), row["category"]) for row in csv.DictReader(file)]
        return Random(0).sample(rows, len(rows))

    train, held = read("train.csv"), read("test.csv")[: DEV_ROWS + TEST_ROWS]
    texts = {row.text for row in held}
    pool = [row for row in train if row.text not in texts]
    return Rows(pool, held[:DEV_ROWS], held[DEV_ROWS:], sorted({row.answer for row in train}))


def xquad(data: Path) -> Rows:
    """No article is in two splits."""
    articles = json.loads((data / "xquad" / "xquad.en.json").read_bytes())["data"]
    left = [
        [
            Row(f"{part['context']}\n\nQuestion: {qa['question'].strip()}", answer["text"])
            for part in article["paragraphs"]
            if len(part["context"].split()) <= PARAGRAPH_WORDS
            for qa in part["qas"]
            for answer in qa["answers"][:1]
        ]
        for article in Random(0).sample(articles, len(articles))
    ]

    def take(count: int) -> list[Row]:
        rows: list[Row] = []
        while len(rows) < count:
            rows += left.pop()
        return rows[:count]

    dev, test = take(DEV_ROWS), take(TEST_ROWS)
    return Rows([row for article in left for row in article], dev, test)


def family(_: Path) -> Rows:
    import reasoning_gym

    made = reasoning_gym.create_dataset(PUZZLE, size=1_200, seed=0)
    answers = {each["question"].strip(): each["answer"] for each in made}
    rows, held = [Row(*pair) for pair in answers.items()], DEV_ROWS + TEST_ROWS
    return Rows(rows[held:], rows[:DEV_ROWS], rows[DEV_ROWS:held], sorted({*answers.values()}))


TASKS = {
    "banking77": Task(
        "Name the intent of this message from a bank's customer.",
        banking77,
        exact,
        training_rows=770,
        tokens=150_000,
        neighbours=(3, 8),
    ),
    "xquad": Task(
        "Answer the question with the shortest span of the paragraph.",
        xquad,
        token_f1,
        training_rows=150,
        tokens=50_000,
    ),
    "family": Task(
        "Name the family relationship.", family, exact, training_rows=300, tokens=30_000
    ),
}
