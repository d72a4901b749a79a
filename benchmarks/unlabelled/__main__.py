"""python -m benchmarks.unlabelled FOLDER DATA [--tasks ...] [--seeds ...] [--parts ...]

DATA holds banking77/train.csv, banking77/test.csv and xquad/xquad.en.json. Each part's figures go
into FOLDER/TASK-SEED.json as it ends, and a part that is there already is not done again.
"""

import argparse
import asyncio
import json
import time
from pathlib import Path

from benchmarks.unlabelled.parts import judge_and_team, later_team
from benchmarks.unlabelled.record import Record
from benchmarks.unlabelled.tasks import TASKS, write_project
from benchmarks.unlabelled.variants import VARIANTS, greedy, rows_of, trained
from massloop import Client
from massloop_cli.printing.runs import print_run
from massloop_cli.progress import progress

PARTS = ("loop", *VARIANTS, "parts", "later-team")


def run_loop(folder: Path, truth: dict[str, str]) -> dict[str, object]:
    """Every trained generation counts, promoted or not."""
    client = Client(folder / "home")
    with progress() as watch:
        started = (folder / "home").exists() and client.runs()
        status = client.resume("last", watch=watch) if started else client.run(folder, watch=watch)
    print_run(status)
    record, generations = Record.of(folder, truth), []
    for each in status.generations:
        team, dropped = record.answers[each.number, "collect-1"], record.dropped[each.number]
        generations.append(
            {
                "test": record.marks("test", record.answers[each.number, "test"]),
                "team": record.marks("train", team),
                "kept": record.marks("train", {n: a for n, a in team.items() if n not in dropped}),
                **each.model_dump(include={"status", "parent", "finding", "retention"}),
                "judge": each.judge and each.judge.model_dump()["ways"],
            }
        )
    return {"generations": generations, "usage": status.usage.model_dump()}


def run_variant(record: Record, variant: str, folder: Path) -> dict[str, object]:
    kept = folder / "lone.json"
    if not kept.exists():
        kept.write_text(json.dumps(asyncio.run(greedy(record, "", record.tasks["train"]))))
    rows = rows_of(record, variant, json.loads(kept.read_text()))
    answers = asyncio.run(greedy(record, trained(record, variant, rows), record.tasks["test"]))
    return {"test": record.marks("test", answers), "kept": record.marks("train", rows)}


def measure(root: Path, data: Path, task: str, seed: int, parts: list[str]) -> None:
    folder, summary = root / f"{task}-{seed}", root / f"{task}-{seed}.json"
    truth = write_project(task, data, seed, folder)
    for part in parts:
        if summary.exists() and part in json.loads(summary.read_text()):
            continue
        started = time.monotonic()
        if part == "loop":
            found = run_loop(folder, truth)
        elif part in ("parts", "later-team"):
            measured = judge_and_team if part == "parts" else later_team
            found = asyncio.run(measured(Record.of(folder, truth)))
        else:
            found = run_variant(Record.of(folder, truth), part, folder)
        found["seconds"] = round(time.monotonic() - started)
        known = json.loads(summary.read_text()) if summary.exists() else {}
        summary.write_text(json.dumps(known | {part: found}) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=[*TASKS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    given = parser.parse_args()
    for name in given.tasks:
        for number in given.seeds:
            measure(given.folder.absolute(), given.data, name, number, given.parts)
