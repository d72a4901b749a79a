"""The ways of judging on GSM8K's marked solutions, which other models wrote.

python -m benchmarks.unlabelled.marked_solutions FOLDER DATA

DATA holds gsm8k/example_model_solutions.jsonl. A pair is a right and a wrong solution of one
problem, both drawn at random. `agree` is also scored with the problem's two other solutions as its
independent ones, which shows what it gives where the solver is a strong model.
"""

import argparse
import asyncio
import json
import re
from pathlib import Path
from random import Random

from benchmarks.unlabelled.parts import SLOW_PAIRS, Pair, jobs_in, margins, tally
from benchmarks.unlabelled.tasks import MODEL
from massloop.adapters.home import Home
from massloop.domain.scorers.agreement import result_of
from massloop.domain.settings import Settings
from massloop.domain.task import Task, TextInput
from massloop.v1.work_pb2 import Panel

PAIRS = 200
_CALCULATION = re.compile(r"<<.*?>>")


def drawn(data: Path) -> list[tuple[Pair, list[str]]]:
    """Each with the problem's other solutions."""
    lines = (data / "gsm8k" / "example_model_solutions.jsonl").read_text().splitlines()
    dice, found = Random(0), []
    for problem in map(json.loads, dice.sample(lines, len(lines))):
        marked = [each for each in problem.values() if isinstance(each, dict)]
        dice.shuffle(marked)
        marked.sort(key=lambda each: each["is_correct"])
        if marked[-1]["is_correct"] and not marked[0]["is_correct"]:
            wrong, *others, right = (_CALCULATION.sub("", each["solution"]) for each in marked)
            text = TextInput(input=problem["question"])
            task = Task(id="t", instruction="Solve the problem.", text=text)
            found.append((Pair(task, right, wrong), others))
    return found[:PAIRS]


async def measure(folder: Path, data: Path) -> dict[str, list[float]]:
    pairs, others = zip(*drawn(data), strict=True)
    votes = [list(map(result_of, each)) for each in others]
    found = {
        "agree, by the other solutions": tally(
            [
                v.count(result_of(p.right)) - v.count(result_of(p.wrong))
                for p, v in zip(pairs, votes, strict=True)
            ]
        )
    }
    for way, count, tokens in (
        ("reverse", PAIRS, 16),
        ("solve", SLOW_PAIRS, 256),
        ("compare", SLOW_PAIRS, 40),
        ("criteria", SLOW_PAIRS, 16),
    ):
        settings = Settings.model_validate(
            {"model": {"name": MODEL}, "judge": {"max_tokens": tokens}}
        )
        async with jobs_in(Home(folder / "gsm8k"), settings) as jobs:
            found[way] = tally(await margins(jobs, way, pairs[:count], Panel()))
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", type=Path)
    given = parser.parse_args()
    summary = json.dumps(asyncio.run(measure(given.folder.absolute(), given.data)))
    (given.folder / "gsm8k.json").write_text(summary + "\n")
    print(summary)
