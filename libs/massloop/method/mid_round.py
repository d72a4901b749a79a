"""A short cut for staged search, whose rounds can have thousands of episodes.

Planning such a round again for each result would make a result cost as much as the round is wide.
But while any of its work is open the round cannot close, and its points do not wait for each other.
So a result can make nothing due but the next step of its own point.
"""

from itertools import chain

from massloop.method.search.scoring import point, short_name
from massloop.method.search.stages import Stand
from massloop.method.task_cycle import TaskCycle, exhaust
from massloop.state.steps import Step, kind_of
from massloop.state.task_state import SHARED
from massloop.v1.work_pb2 import Work


def steps_after(cycle: TaskCycle, finished: Work) -> list[Step] | None:
    """What the result of `finished` makes due. None if the whole track must be planned to tell."""
    staged = cycle.track.id == SHARED and cycle.search.strategy == "staged"
    kind = kind_of(finished)
    if not staged or kind not in ("episode", "inspection", "verdict") or not _has_open_work(cycle):
        return None
    if kind == "verdict":
        return []
    label = (finished.inspection.episode or finished.id).rpartition("/")[2]
    workflow, *_, repeat = label.split("-")
    baseline = short_name(Stand.model_validate_json(cycle.track.notes or "{}").baseline)
    task = cycle.generation.task_states[finished.task_id].task
    return exhaust(point(cycle.on(task), workflow, baseline or workflow, int(repeat)))[0]


def _has_open_work(cycle: TaskCycle) -> bool:
    own = cycle.id("")
    return any(
        name.startswith(own) for name in chain(cycle.run.running, *cycle.run.queued.values())
    )
