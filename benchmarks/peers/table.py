"""Scores, and paired differences, of the trials that have ended."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from benchmarks.peers.trial import Result, Split
from benchmarks.rig import in_points
from massloop.analysis.figures import Figure, difference_of, share_of

OURS = "massloop"
Seeds = dict[int, Result]


def by_row(results: list[Result]) -> list[float]:
    """Each row's mean over the seeds. So an interval leaves out the luck of a search."""
    return [*map(fmean, zip(*(each.scores for each in results), strict=True))]


def lead(ours: Seeds, theirs: Seeds) -> Figure | None:
    """On the seeds that both have."""
    seeds = sorted(ours.keys() & theirs.keys())
    a, b = (by_row([side[seed] for seed in seeds]) for side in (ours, theirs))
    gains = [x - y for x, y in zip(a, b, strict=True)]
    return difference_of(gains, whole=set(gains) <= {-1, 0, 1})


def table(folder: Path, split: Split, name: str = OURS) -> str:
    """In Markdown, with the lead of the system `name` over each of the others."""
    tasks: dict[str, dict[str, Seeds]] = defaultdict(lambda: defaultdict(dict))
    for path in sorted((folder / split).glob("*.json")):
        result = Result.model_validate_json(path.read_bytes())
        tasks[result.task][result.system][result.seed] = result
    head = [
        "Task",
        "System",
        "Score",
        "By seed",
        f"Lead of {name}",
        "Search tokens",
        "Tokens a call",
    ]
    lines = [head, ["---"] * len(head)]
    for task, systems in tasks.items():
        for system, seeds in systems.items():
            results = list(seeds.values())
            optimizer = results[0].settings.get("optimizer", system)
            ahead = lead(systems.get(name, {}), seeds) if system != name else None
            lines.append(
                [
                    task,
                    system if optimizer == system else f"{system} ({optimizer})",
                    in_points(share_of(by_row(results))),
                    ", ".join(f"{100 * each.score:.0f}" for each in results),
                    in_points(ahead, "+") if ahead else "",
                    f"{fmean(each.search_tokens for each in results):,.0f}",
                    f"{fmean(each.tokens_per_call for each in results):,.0f}",
                ]
            )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
