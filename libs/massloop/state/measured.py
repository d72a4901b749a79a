"""The sealed scores of a split's tasks, by the one rule of `status`, `measure` and the console."""

from collections.abc import Collection

from massloop.state.task_state import TaskState


def scores_of(tracks: Collection[TaskState]) -> dict[str, list[float]]:
    """By measure. Left out, a disqualified episode could raise a mean, so it counts as 0."""
    found: dict[str, list[float]] = {}
    for track in tracks:
        for name, value in track.scores.items():
            found.setdefault(name, []).append(value)
    played = (track.measured for track in tracks if track.measured)
    zeros = [0.0 for one in played if one.disqualified or one.set_aside]
    return {name: values + zeros for name, values in sorted(found.items())}
