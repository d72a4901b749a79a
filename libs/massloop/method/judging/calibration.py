"""What a list's choices are like, and how far a model leans towards each whatever the input."""

import math
from dataclasses import dataclass

from massloop.domain.documents import derive_seed
from massloop.domain.settings import Role
from massloop.method.steps import Asks
from massloop.method.task_cycle import TaskCycle
from massloop.state.task_state import SHARED
from massloop.v1.results_pb2 import ChoicesScored
from massloop.v1.work_pb2 import LikelihoodWork, Work

ROWS = 24
"""A mean over more rows ranks the choices no better."""


@dataclass(frozen=True)
class Calibration:
    choices: int = 0
    """Those of one row. 0 if the answers are free, or no row was asked about."""
    likelihoods: bool = False
    """Whether the model can score them."""
    bias: tuple[float, ...] = ()
    """Their mean log-probabilities, if all rows have the same choices."""
    free: bool = False
    """Whether a row was asked about, and has none."""


def calibrate(cycle: TaskCycle, role: Role) -> Asks[Calibration]:
    """For a shared search. The first row shows whether the rest are worth asking about."""
    # An evaluator does the work, so it cannot speak for an executor that is a third model.
    reachable = role == "evaluator" or not cycle.settings.other_model(role)
    if not (cycle.track.id == SHARED and cycle.task.text and reachable):
        return Calibration()
    tasks = [task for task in cycle.generation.tasks if task.split == "train"]
    tasks.sort(key=lambda task: derive_seed(0, task.task))
    weights, found = cycle.weights(role), list[ChoicesScored | None]()
    for task in tasks[:ROWS]:
        label = f"{'judge-' * (weights is None)}choices-{task.id}"
        found.append(scored := cycle.result(label, ChoicesScored))
        if scored is None:
            yield cycle.on(task).ask(label, Work(weights=weights, likelihood=LikelihoodWork()))
        if not ((first := found[0]) and first.shared and first.likelihoods):
            break
    if not (all(found) and (first := found[0])):
        return None
    if not first.choices:
        return Calibration(free=True)
    rows = [one.likelihoods for one in found if one and len(one.likelihoods) == first.choices]
    means = (round(math.fsum(column) / len(rows), 4) for column in zip(*rows, strict=True))
    return Calibration(first.choices, bool(first.likelihoods), tuple(means) if first.shared else ())
