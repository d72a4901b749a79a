"""What a run came to: the generation in service against generation 0, on the test tasks."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, pstdev

from massloop.state.generation import Generation
from massloop.state.measured import Pair, mean_score
from massloop.state.run import Run
from massloop.v1.events_pb2 import GOAL_LOOP
from massloop.views.documents import Result

_Z = 1.96


def result_of(run: Run) -> Result | None:
    base, serving = run.generations[0], run.generations[run.serving]
    if run.goal != GOAL_LOOP or not (run.serving or run.completed):
        return None
    if base.unfinished["test"] or serving.unfinished["test"]:
        return None
    earlier, found = base.task_states, defaultdict[str, list[tuple[float, float]]](list)
    for name, task in serving.task_states.items():
        first = earlier.get(name)
        same = first and first.task == task.task and task.task.split == "test"
        if first and same and first.measured and task.measured:
            for measure, both in Pair(first.measured, task.measured).scores().items():
                found[measure].append(both)
    if not found:
        return Result(verdict="unknown", detail=_why_unknown(run))
    measure = min(
        found, key=lambda name: (name not in ("correct", "reward"), -len(found[name]), name)
    )
    before, after = zip(*found[measure], strict=True)
    scale = max(1.0, max(*before, *after) - min(*before, *after))
    low, high = gain_interval([new - old for old, new in found[measure]], scale)
    if serving is base:
        low = high = 0.0
    return Result(
        verdict="better" if low > 0 else "worse" if high < 0 else "same",
        measure=measure,
        tasks=len(before),
        before=mean_score(before),
        after=mean_score(after),
        low=round(low, 6),
        high=round(high, 6),
    )


def gain_interval(gains: Sequence[float], scale: float = 1) -> tuple[float, float]:
    """Bonett and Price's, at 95%, for scores that span `scale`.

    A few like results have no spread and yet prove little, so it adds one task won and one lost.
    """
    padded = [*(gain / scale for gain in gains), 1, -1]
    mean, margin = fmean(padded), _Z * pstdev(padded) / math.sqrt(len(padded))
    return max(mean - margin, -1) * scale, min(mean + margin, 1) * scale


def unmeasured(run: Run) -> int:
    """The generation that made what is in service, if it has no score; else 0."""
    maker = run.generations[run.serving]
    while maker.number and not _is_new(maker):
        maker = run.generations[maker.parent_number]
    return 0 if maker.scores or maker.behind else maker.number  # Format 1 has only `behind`.


def _is_new(generation: Generation) -> bool:
    if generation.trained or generation.improvements:
        return True
    # Only the first search has to draft a workflow, which is new without having beaten one.
    tasks = generation.task_states.values() if generation.parent_number == 0 else ()
    return any(task.search and task.search.workflow not in ("", task.serving) for task in tasks)


def _why_unknown(run: Run) -> str:
    serving = run.generations[run.serving]
    if number := unmeasured(run):
        return (
            f"nothing could be measured, so generation {number} may be worse than what you "
            "began with. Give the tasks answers, tests or a contract, and hold some out"
        )
    if run.serving and not serving.measuring:
        return "each workflow is made for its own task, so no test task can score it"
    return "no test task was scored. Give some tasks the split test, and an answer or a test"
