"""Each generation's figures, with intervals: the loop's own opinion, and the sealed measures.

Pages and the report plot whatever `series_of` returns. The intervals are those of `measure`.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from massloop.analysis.figures import Figure, share_of
from massloop.state.generation import Generation
from massloop.state.measured import scores_of
from massloop.state.run import Run
from massloop.state.task_state import SHARED
from massloop.v1.work_pb2 import TRIAL_RESULT_LOST, TRIAL_RESULT_WON

MAX_MEASURES = 12
"""Of each split. A task's own script names its measures, and may name any number."""
_LARGEST = 1e100


@dataclass(frozen=True)
class Series:
    title: str
    note: str
    sealed: bool
    """False for the loop's opinion of itself."""
    points: tuple[tuple[int, Figure], ...]
    """By generation."""

    def at(self, generation: int) -> Figure | None:
        return dict(self.points).get(generation)


class _Kind(NamedTuple):
    sealed: bool
    group: str
    title: str
    note: str


_OVER_PARENT = _Kind(
    False, "parent", "Win share over its parent", "Holdout tasks, leaving out ties"
)
_OVER_BASELINE = _Kind(
    False, "team", "Teams' win share over no workflow", "Training tasks, leaving out ties"
)


def series_of(run: Run) -> list[Series]:
    found = defaultdict[_Kind, dict[int, list[float]]](dict)
    for generation in run.generations:
        for kind, values in _values(generation):
            if values:
                found[kind][generation.number] = values
    groups = defaultdict[str, list[Series]](list)
    for kind in sorted(found):
        if len(groups[kind.group]) < MAX_MEASURES:
            points = tuple((n, estimate(tuple(values))) for n, values in found[kind].items())
            groups[kind.group].append(Series(kind.title, kind.note, kind.sealed, points))
    return [series for group in groups.values() for series in group]


def _values(generation: Generation) -> Iterator[tuple[_Kind, list[float]]]:
    task_states, won = (
        generation.task_states.values(),
        {TRIAL_RESULT_WON: 1.0, TRIAL_RESULT_LOST: 0.0},
    )
    yield (
        _OVER_PARENT,
        [won[task_state.opinion] for task_state in task_states if task_state.opinion in won],
    )
    against_bare = (t.search.against_bare for t in task_states if t.search and t.id != SHARED)
    yield _OVER_BASELINE, [won[result] for result in against_bare if result in won]
    for split in {task_state.task.split for task_state in task_states} - {"train"}:
        for name, scores in scores_of([t for t in task_states if t.task.split == split]).items():
            title = f"{split.capitalize()} tasks: {name}"
            yield _Kind(True, split, title, "A sealed measure"), scores


@lru_cache(1_024)
def estimate(values: tuple[float, ...]) -> Figure:
    found = share_of(list(map(tame, values)))
    assert found is not None
    return found


def tame(value: float) -> float:
    """A task's own script gives its scores, and neither a variance nor an axis spans any float."""
    return max(min(value, _LARGEST), -_LARGEST)
