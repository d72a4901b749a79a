"""What a run has yet to do: the work that its cycle expected, at the sizes that it has seen."""

from collections import Counter
from statistics import fmean

from massloop.domain.workload import ACTIVITIES, SEARCHING, Activity, Size, likely_sizes
from massloop.state.generation import Generation
from massloop.state.run import Run
from massloop.state.task_state import SHARED

_LONGEST_EXAMPLE = 2_000
_EXEMPLARS = 3
_OVERRUN = 0.1
"""The share of its expected work that a stage is taken to have left, however much it has done."""


def sizes_seen(run: Run) -> dict[Activity, Size] | None:
    """None until an episode has finished."""
    seen = {activity: used.mean for activity, used in run.used.items()}
    if (bare := seen.get("baseline") or seen.get("search")) is None:
        return None
    example = min(bare.input / 2 + bare.output, _LONGEST_EXAMPLE)
    prior = likely_sizes(run.settings, bare, example, _EXEMPLARS)
    sizes = prior | seen
    latest = run.generations[-1]
    shared = latest.held.get(SHARED)
    best = size_of(run, shared.incumbent.workflow) if shared else None
    if shared and is_searching(latest):
        # A search begins with its cheapest workflow, and goes on with those that it has made.
        made = [used.mean for used in run.by_workflow.values()]
        likely = Size(*map(fmean, zip(*made, strict=True))) if len(made) > 1 else prior["search"]
        best = sizes["search"] = max(best or likely, likely, key=sum)
    if best := best or seen.get("search"):
        sizes["collection"] = best if shared else seen.get("collection", best)
        if not run.settings.training.enabled:
            sizes["measurement"] = best
    return sizes


def size_of(run: Run, workflow: str) -> Size | None:
    """That of an episode of a workflow which the latest shared search has run."""
    used = run.by_workflow.get(workflow)
    return used.mean if used else None


def is_searching(generation: Generation) -> bool:
    if generation.outcome or generation.cut_short:
        return False
    if shared := generation.held.get(SHARED):
        return shared.search is None
    return any(
        task.search is None and task.task.split == "train" for task in generation.held.values()
    )


def work_left(run: Run) -> Counter[Activity]:
    """Of the cycles that have opened."""
    left = Counter[Activity]()
    for number in {0, run.serving, len(run.generations) - 1}:
        if (generation := run.generations[number]).live and generation.measuring:
            tasks = generation.unfinished["holdout"] + generation.unfinished["test"]
            left["measurement" if number else "baseline"] += tasks
    latest = run.generations[-1]
    if not latest.outcome and not latest.measuring:
        for activity in ACTIVITIES:
            if _is_ahead(run, latest, activity):
                expected = latest.expected.get(activity, 0)
                left[activity] += max(expected - latest.done[activity], int(expected * _OVERRUN))
    return left


def _is_ahead(run: Run, generation: Generation, activity: Activity) -> bool:
    if activity.endswith("verdict") and not (generation.heeds_judge or generation.tests_judge):
        return False
    if activity in SEARCHING:
        return is_searching(generation)
    if activity != "collection" or run.settings.agent:
        return True
    labels = generation.labels.labels if generation.labels else {}
    # A list's labels are alike: if one is a whole reply, no labelled row is collected.
    whole = labels and next(iter(labels.values())).complete
    return generation.unfinished["train"] > (len(labels) + 1 if whole else 0)


def work_of_a_cycle(run: Run) -> Counter[Activity]:
    """What another would take."""
    latest = run.generations[-1]
    if latest.outcome == "promoted" and not latest.cut_short:
        work = latest.done.copy()
        work["measurement"] = latest.expected.get("measurement", 0)
        return work
    return Counter({activity: latest.expected.get(activity, 0) for activity in ACTIVITIES})
