"""The sealed scores of a split's tasks, by the one rule of `status`, `measure` and the console."""

from collections.abc import Collection

from massloop.state.task_state import TaskState


def scores_of(tasks: Collection[TaskState]) -> dict[str, list[float]]:
    """By measure. Left out, a disqualified episode could raise a mean, so it counts as 0."""
    found: dict[str, list[float]] = {}
    for task in tasks:
        for name, value in task.scores.items():
            found.setdefault(name, []).append(value)
    rollouts = (task.measured for task in tasks if task.measured)
    zeros = [0.0 for one in rollouts if one.disqualified or one.skipped]
    return {name: values + zeros for name, values in sorted(found.items())}
