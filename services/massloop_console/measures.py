"""Each generation's figures, with intervals: the loop's own opinion, and the outside measures.

Pages and the report plot whatever `series_of` returns.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from massloop.core.generation import Generation
from massloop.core.state import Run
from massloop.core.track import SHARED
from massloop.v1.work_pb2 import TRIAL_RESULT_LOST, TRIAL_RESULT_WON

MAX_MEASURES = 12
"""Of each split. A task's own script names its measures, and may name any number."""
_Z = 1.959964
_RESAMPLES = 1_000


class Estimate(NamedTuple):
    """A mean over tasks, and its 95% interval. One task gives no interval unless it is 0 or 1."""

    mean: float
    low: float | None
    high: float | None
    tasks: int


@dataclass(frozen=True)
class Series:
    title: str
    note: str
    outside: bool
    """False for the loop's opinion of itself."""
    points: tuple[tuple[int, Estimate], ...]
    """By generation."""

    def at(self, generation: int) -> Estimate | None:
        return dict(self.points).get(generation)


class _Kind(NamedTuple):
    outside: bool
    group: str
    title: str
    note: str


_OVER_PARENT = _Kind(
    False, "parent", "Win share over its parent", "Holdout tasks, leaving out ties"
)
_OVER_BARE = _Kind(False, "team", "Teams' win share over bare", "Training tasks, leaving out ties")


def series_of(run: Run) -> list[Series]:
    points: defaultdict[_Kind, list[tuple[int, Estimate]]] = defaultdict(list)
    for generation in run.generations:
        values: defaultdict[_Kind, list[float]] = defaultdict(list)
        for kind, value in _values(generation):
            values[kind].append(value)
        for kind, found in values.items():
            points[kind].append((generation.number, estimate(tuple(found))))
    kept: defaultdict[str, list[Series]] = defaultdict(list)
    for kind, found_points in sorted(points.items()):
        kept[kind.group].append(Series(kind.title, kind.note, kind.outside, tuple(found_points)))
    return [series for group in kept.values() for series in group[:MAX_MEASURES]]


def _values(generation: Generation) -> Iterator[tuple[_Kind, float]]:
    decided = (TRIAL_RESULT_WON, TRIAL_RESULT_LOST)
    for track in generation.tracks.values():
        if track.opinion in decided:
            yield _OVER_PARENT, track.opinion == TRIAL_RESULT_WON
        if track.search and track.id != SHARED and track.search.against_bare in decided:
            yield _OVER_BARE, track.search.against_bare == TRIAL_RESULT_WON
        split = track.task.split
        for name, score in track.scores.items():
            yield (
                _Kind(True, split, f"{split.capitalize()} tasks: {name}", "A sealed measure"),
                score,
            )


@lru_cache(256)
def estimate(values: tuple[float, ...]) -> Estimate:
    """Wilson's interval for zeros and ones, where resampling would call 0 of 12 certain."""
    size = len(values)
    mean = math.fsum(value / size for value in values)
    if set(values) <= {0, 1}:
        mean = sum(values) / size
        centre, scale = mean + _Z**2 / (2 * size), 1 + _Z**2 / size
        reach = _Z * math.sqrt(mean * (1 - mean) / size + _Z**2 / (4 * size**2))
        return Estimate(
            mean, max((centre - reach) / scale, 0), min((centre + reach) / scale, 1), size
        )
    if size < 2:
        return Estimate(mean, None, None, size)
    shares = np.array(values) / size
    means = np.random.default_rng(0).choice(shares, (_RESAMPLES, size)).sum(axis=1)
    low, high = np.quantile(means, (0.025, 0.975), method="nearest")
    return Estimate(mean, float(low), float(high), size)
