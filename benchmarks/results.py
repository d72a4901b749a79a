"""The tables and the plot of docs/results.md, from benchmarks/results: python -m benchmarks.results

To change a figure, copy a run's summary.json to benchmarks/results/VARIANT-SEED.json.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.gain import VARIANTS
from benchmarks.suite import FAMILIES, HELD_OUT

SUMMARIES = Path(__file__).with_name("results")
PLOT = Path(__file__).parents[1] / "docs" / "results.png"
ABLATED_SEED = 1
Summary = dict[str, Any]


def _read(pattern: str) -> list[Summary]:
    return [json.loads(path.read_text()) for path in sorted(SUMMARIES.glob(f"{pattern}.json"))]


def _ablations() -> list[Summary]:
    return [run for variant in VARIANTS for run in _read(f"{variant}-{ABLATED_SEED}")]


def _points(figure: Summary, sign: str = "") -> str:
    estimate, low, high = (100 * figure[key] for key in ("estimate", "low", "high"))
    return f"{estimate:{sign}.0f} ({low:.0f} to {high:.0f})"


def _counted(generations: Iterable[Summary], name: str) -> str:
    counts = [each["counts"].get(name, (0, 0)) for each in generations]
    hits, tries = (sum(side) for side in zip(*counts, strict=True))
    return f"{hits:g} of {tries}" if tries else "none"


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (headings, ["---"] * len(headings), *rows)
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _gain(runs: list[Summary]) -> str:
    rows = [
        [
            run["seed"],
            *(_points(each["score"]) for each in run["generations"]),
            f"**{_points(run['generations'][-1]['gain'], '+')}**",
            round(run["seconds"] / 60),
        ]
        for run in runs
    ]
    return _table(["Seed", "Base", "Generation 1", "Generation 2", "Gain", "Minutes"], rows)


def _transfer(runs: list[Summary]) -> str:
    columns = list(zip(*(run["generations"] for run in runs), strict=True))

    def right(generations: Sequence[Summary], family: str) -> str:
        scores = [each["families"][family] for each in generations]
        hits = round(sum(score["estimate"] * score["count"] for score in scores))
        return f"{hits} of {sum(score['count'] for score in scores)}"

    rows = [
        [f"`{family}`{', held out' * (family == HELD_OUT)}", *(right(c, family) for c in columns)]
        for family in FAMILIES
    ]
    counts = {
        "form": "Meet the contract",
        "right_in_form": "Right, of those",
    }
    rows += [[label, *(_counted(c, name) for c in columns)] for name, label in counts.items()]
    return _table(["", "Base", "Generation 1", "Generation 2"], rows)


def _ablated(runs: list[Summary]) -> str:
    rows = [
        [
            f"`{run['variant']}`",
            _points(first["score"]),
            "no contract" if run["variant"] == "random" else _counted([first], "form"),
            _counted([first], "right_in_chosen"),
            sum(first["counts"]["fit"][1:]),
        ]
        for run in runs
        for first in run["generations"][1:2]
    ]
    headings = ["Variant", "Score", "Meet the contract", "Right, of those trained on", "Episodes"]
    return _table(headings, rows)


def tables() -> list[str]:
    return [_gain(_read("whole-*")), _transfer(_read("whole-*")), _ablated(_ablations())]


def _spread(scores: Sequence[Summary]) -> tuple[list[float], list[list[float]]]:
    middles = [100 * score["estimate"] for score in scores]
    return middles, [[100 * abs(s[end] - s["estimate"]) for s in scores] for end in ("low", "high")]


def _draw(by_generation: Axes, by_variant: Axes) -> None:
    for place, run in enumerate(_read("whole-*")):
        middles, reach = _spread([each["score"] for each in run["generations"]])
        at = [number + 0.05 * (place - 1) for number in range(len(middles))]
        by_generation.errorbar(at, middles, reach, marker="o", label=f"seed {run['seed']}")
    by_generation.set_xticks(range(3), ["base", "generation 1", "generation 2"])
    by_generation.set(ylabel="Test tasks right, bare prompt (%)", ylim=(0, 100), title="The loop")
    by_generation.legend(frameon=False, loc="upper left")
    middles, reach = _spread([run["generations"][1]["score"] for run in _ablations()])
    by_variant.errorbar([run["variant"] for run in _ablations()], middles, reach, fmt="o")
    by_variant.set_title(f"Generation 1 with parts taken out, seed {ABLATED_SEED}")
    for axes in (by_generation, by_variant):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
        axes.margins(x=0.1)


if __name__ == "__main__":
    print(*tables(), sep="\n\n")
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    _draw(*figure.subplots(1, 2, sharey=True))
    figure.savefig(PLOT, dpi=110, metadata={"Software": None})
