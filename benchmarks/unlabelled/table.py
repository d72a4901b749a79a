"""The tables of docs/results.md: python -m benchmarks.unlabelled.table [FOLDER]

By default from the summaries in benchmarks/results, which are copies of a run's.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.unlabelled.tasks import TASKS
from massloop.analysis.figures import difference_of

RESULTS = Path(__file__).parents[1] / "results"
NAMES = {"banking77": "Banking77", "xquad": "XQuAD"}
_VARIANTS = {
    "control": "Control: the lone agent's answers, unselected",
    "no-team": "No team: the lone agent's answers, selected",
    "no-judge": "No selection: all of the team's answers",
    "dpo": "With DPO",
}
Marks = dict[int, str]
"""By seed, a 1 or a 0 for each test row."""


def _percent(marks: str) -> float:
    return 100 * marks.count("1") / len(marks)


def _score(marks: Marks) -> str:
    each = ", ".join(f"{_percent(one):.0f}" for one in marks.values())
    return f"{fmean(map(_percent, marks.values())):.0f} ({each})" if len(marks) > 1 else each


def lead(task: str, ours: Marks, theirs: Marks) -> str:
    """Paired by row. XQuAD's rows are the same on every seed, so each counts once, by its mean."""
    gains = [
        [int(a) - int(b) for a, b in zip(ours[seed], theirs[seed], strict=True)]
        for seed in sorted(ours.keys() & theirs.keys())
    ]
    if not gains:
        return ""
    rows = (
        [*map(fmean, zip(*gains, strict=True))]
        if task == "xquad"
        else [g for s in gains for g in s]
    )
    found = difference_of(rows, whole=set(rows) <= {-1, 0, 1})
    ends = (round(100 * each) for each in (found.estimate, found.low, found.high))
    return "{:+d} ({:+d} to {:+d})".format(*ends).replace("-", "\u2212").replace("+0", "0")


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def tables(folder: Path = RESULTS) -> Iterator[str]:
    runs: dict[str, dict[int, dict]] = defaultdict(dict)
    for task in TASKS:
        for path in sorted(folder.glob(f"{task}-?.json")):
            runs[task][int(path.stem[-1])] = json.loads(path.read_text())

    def across(name: str, cell: Callable[[str], str]) -> list[str]:
        return [name, *map(cell, TASKS)]

    def made(task: str, number: int) -> dict[int, dict]:
        return {seed: run["loop"]["generations"][number] for seed, run in runs[task].items()}

    def marks(task: str, what: int | str, key: str = "test") -> Marks:
        if isinstance(what, int):
            return {seed: each[key] for seed, each in made(task, what).items()}
        return {seed: run[what][key] for seed, run in runs[task].items() if what in run}

    def over(ours: int | str, theirs: int | str) -> Callable[[str], str]:
        return lambda task: lead(task, marks(task, ours), marks(task, theirs))

    def unrelated(number: int) -> Callable[[str], str]:
        return lambda task: ", ".join(
            str(each["retention"]["right" if number else "base"])
            for each in made(task, number or 1).values()
        )

    head = ["", *NAMES.values()]
    yield _table(
        head,
        [
            across("Base: greedy, held to the choices", lambda task: _score(marks(task, 0))),
            across(_VARIANTS["control"], lambda task: _score(marks(task, "control"))),
            across("Generation 1", lambda task: _score(marks(task, 1))),
            across("**Generation 2**", lambda task: _score(marks(task, 2))),
            across("Generation 2 over the base", over(2, 0)),
            across("Generation 2 over the control", over(2, "control")),
            across("Generation 1 over the control", over(1, "control")),
            across("Generation 2 over generation 1", over(2, 1)),
            across("Unrelated questions, of 280: the base", unrelated(0)),
            across("The same: generation 2", unrelated(2)),
        ],
    )

    def variant(name: int | str) -> list[str]:
        cells = [_VARIANTS.get(str(name), "Generation 1")]
        for task in TASKS:
            found = [_score(marks(task, name, "kept")).partition(" ")[0], _score(marks(task, name))]
            cells += [*found, over(name, 1)(task) * (name != 1)]
        return cells

    columns = ("labels right", "score", "less generation 1")
    yield _table(
        ["", *(f"{name}: {each}" for name in NAMES.values() for each in columns)],
        [variant(name) for name in (1, "no-team", "no-judge", "dpo")],
    )

    parts = {task: next(r["parts"] for r in runs[task].values() if "parts" in r) for task in TASKS}
    judged = [
        *(each["judge"] for each in parts.values()),
        json.loads((folder / "gsm8k.json").read_text()),
    ]
    yield _table(
        ["Way", *NAMES.values(), "GSM8K"],
        [
            [
                way,
                *(
                    f"{one[way][0] / one[way][1]:.0%} of {one[way][1]}" if way in one else ""
                    for one in judged
                ),
            ]
            for way in dict.fromkeys(way for one in judged for way in one)
        ],
    )

    teams = {
        ("xquad", "XQuAD"): {1: parts["xquad"]},
        ("banking77", "Banking77"): {1: parts["banking77"]},
        ("banking77", "Banking77, cycle 2"): {
            seed: run["later-team"]
            for seed, run in runs["banking77"].items()
            if "later-team" in run
        },
    }

    def member(task: str, seeds: dict[int, dict], name: str) -> list[str]:
        team, one = ({s: p["team"][n]["test"] for s, p in seeds.items()} for n in ("team", name))
        tokens = fmean(part["team"][name]["tokens"] for part in seeds.values())
        score = f"{_score(one).partition(' ')[0]} for {tokens:,.0f}"
        return [score, lead(task, team, one) * (name != "team")]

    yield _table(
        ["", *(each for _, name in teams for each in (name, "Team's lead"))],
        [
            [
                name,
                *(cell for (task, _), seeds in teams.items() for cell in member(task, seeds, name)),
            ]
            for name in ("team", "forward", "reverse", "self-consistency")
        ],
    )


if __name__ == "__main__":
    for table in tables(*map(Path, sys.argv[1:])):
        print(table, end="\n\n")
