"""Figures with their counts and 95% intervals. Tasks are what is resampled, never episodes."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from massloop.views.documents import View
from massloop.views.result import gain_interval

_RESAMPLES = 4_000


class Figure(View):
    estimate: float
    low: float | None
    high: float | None
    """None with fewer than two tasks."""
    count: int
    """Tasks."""


def figure(estimate: float, low: float | None, high: float | None, count: int) -> Figure:
    ends = [None if end is None or not math.isfinite(end) else round(end, 6) for end in (low, high)]
    return Figure(estimate=round(estimate, 6), low=ends[0], high=ends[1], count=count)


def mean_of(values: Sequence[float]) -> Figure | None:
    """One value a task. The wider of the bootstrap's and Student's intervals, end by end."""
    if len(values) < 2:
        return figure(values[0], None, None, 1) if values else None
    mean, spread = float(np.mean(values)), float(stats.sem(values))
    margin = spread * float(stats.t.ppf(0.975, len(values) - 1))
    low, high = _bootstrap(values, [1.0] * len(values))
    return figure(mean, min(low, mean - margin), max(high, mean + margin), len(values))


def difference_of(values: Sequence[float], whole: bool) -> Figure | None:
    """As `mean_of`. `whole` says that each pair was won, tied or lost outright.

    The interval then also covers `gain_interval`.
    """
    found = mean_of(values)
    if found is None or not whole:
        return found
    ends = [*gain_interval(values), found.estimate]
    ends += [end for end in (found.low, found.high) if end is not None]
    return figure(found.estimate, max(min(ends), -1), min(max(ends), 1), found.count)


def share_of(values: Sequence[float]) -> Figure | None:
    """As `mean_of`, but Wilson's interval where each task gave 0 or 1: it holds at the ends too."""
    if not values or not set(values) <= {0, 1}:
        return mean_of(values)
    found = stats.binomtest(int(sum(values)), len(values)).proportion_ci(method="wilson")
    return figure(sum(values) / len(values), found.low, found.high, len(values))


def ratio_of(above: Sequence[float], below: Sequence[float]) -> Figure | None:
    """The ratio of two sums over tasks."""
    if not sum(below):
        return None
    low, high = _bootstrap(above, below) if len(below) > 1 else (None, None)
    return figure(sum(above) / sum(below), low, high, len(below))


def rate_of(hits: Sequence[float], tries: Sequence[float]) -> Figure | None:
    """As `ratio_of`, but Wilson's interval over tasks where every try went the same way."""
    found = ratio_of(hits, tries)
    if found and found.estimate in (0, 1):
        return share_of([found.estimate for count in tries if count])
    return found


def _bootstrap(above: Sequence[float], below: Sequence[float]) -> tuple[float, float]:
    """Not scipy's, which keeps the resamples that divide by zero, and so has no upper end."""
    tops, bottoms = np.array(above, float), np.array(below, float)
    dice, ratios = np.random.default_rng(0), []
    for _ in range(_RESAMPLES // 200):
        picks = dice.integers(len(tops), size=(200, len(tops)))
        top, bottom = tops[picks].sum(axis=1), bottoms[picks].sum(axis=1)
        ratios.append(top[bottom > 0] / bottom[bottom > 0])
    low, high = np.quantile(np.concatenate(ratios), [0.025, 0.975])
    return float(low), float(high)


def sign_test(differences: Sequence[float]) -> float:
    rose, fell = sum(d > 0 for d in differences), sum(d < 0 for d in differences)
    return _p(stats.binomtest(rose, rose + fell).pvalue if rose + fell else 1)


def flip_test(differences: Sequence[float]) -> float:
    """The chance of a mean this high if each task's sign were a coin's. Exact up to 12 tasks."""
    moved = [difference for difference in differences if difference]
    if len(moved) < 2:
        return 0.5 if moved and moved[0] > 0 else 1.0
    found = stats.permutation_test(
        (moved,),
        np.mean,
        permutation_type="samples",
        alternative="greater",
        n_resamples=2**12,
        batch=256,
        rng=0,
    )
    return _p(found.pvalue)


def welch_test(ours: Sequence[float], theirs: Sequence[float]) -> float | None:
    if min(len(ours), len(theirs)) < 2 or len(set(ours)) == len(set(theirs)) == 1:
        return None
    moments = [
        m for side in (ours, theirs) for m in (np.mean(side), np.std(side, ddof=1), len(side))
    ]
    return _p(stats.ttest_ind_from_stats(*moments, equal_var=False).pvalue)


def fisher_test(ours: Sequence[bool], theirs: Sequence[bool]) -> float:
    table = [[sum(side), len(side) - sum(side)] for side in (ours, theirs)]
    return _p(stats.fisher_exact(table).pvalue)


def _p(value: float) -> float:
    return float(f"{value:.4g}")
