"""How much work a cycle is likely to take."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from massloop.domain.settings import Settings
from massloop.domain.workload import Activity
from massloop.method.holdout import shares_result
from massloop.method.search.registry import strategy_named
from massloop.method.selection.collection import most_verdicts
from massloop.state.run import Run

_JUDGE_TESTS = 12
"""Pairs after which a sound judge has shown no length bias, and has passed."""


class Row(NamedTuple):
    """What matters here of a task."""

    split: str
    scored: bool
    """Whether it has an answer or tests."""
    has_workflow: bool
    complete: bool = False
    """Whether its label is known to be all that a reply holds, as a class is."""


def measured(settings: Settings, rows: Sequence[Row]) -> int:
    """How many holdout and test tasks a generation is measured on."""
    whole = shares_result(settings)
    return sum(
        row.split != "train" and (row.scored or (whole and row.split == "holdout")) for row in rows
    )


def expected_work(settings: Settings, rows: Sequence[Row]) -> Counter[Activity]:
    """Of one cycle."""
    strategy, collection = strategy_named(settings.search.strategy), settings.collection
    train, trains = [row for row in rows if row.split == "train"], settings.training.enabled
    effort = strategy.effort(settings.search, len(train))
    searches = 1 if strategy.shared else len(train)
    judged = sum(not row.scored or settings.signal != "auto" for row in train) / (len(train) or 1)
    bare = collection.against_bare != "skip"

    verdicts = searches * _likely(effort.expected_verdicts, effort.verdicts)
    tests = _JUDGE_TESTS * bool(settings.judge.tests and judged)
    work = Counter[Activity]()
    work["search"] = searches * _likely(effort.expected_episodes, effort.episodes)
    work["proposal"] = searches * _likely(effort.expected_proposals, effort.proposals)
    work["search_verdict"] = round(judged * verdicts) + tests
    if not strategy.shared:
        work["proposal"] += sum(not row.has_workflow for row in train)
        work["search"] += len(train) * bare
        work["search_verdict"] += round(judged * len(train) * bare)
    if trains:
        # After a shared search, each task first tries the winner.
        tries = strategy.shared * (1 + bare)
        skips = strategy.shared and settings.signal == "auto"
        collected = sum(not (skips and row.complete) for row in train)
        if not collected:  # The labels are the data, so nothing is searched.
            work.clear()
        work["collection"] = collected * (tries + max(collection.episodes - collection.reuse, 0))
        ranking = most_verdicts(collection, collection.episodes) + strategy.shared * bare
        work["verdict"] = round(judged * len(train) * ranking)
    if shares_result(settings):
        work["measurement"] = measured(settings, rows)
        holdout = [row for row in rows if row.split == "holdout"]
        work["verdict"] += sum(bool(trains and judged) or not row.scored for row in holdout)
    else:
        work["measurement"] = 2 * len(train)
    return +work


def expected_of(run: Run) -> dict[str, int]:
    """Of a run's next cycle."""
    rows = [Row(task.split, bool(task.sealed), bool(task.workflow)) for task in run.tasks]
    return {str(name): count for name, count in expected_work(run.settings, rows).items()}


def _likely(expected: int | None, most: int) -> int:
    return most if expected is None else expected
