"""A generation's training and validation loss, step by step."""

import threading
from typing import NamedTuple

from cachetools import LRUCache, cached

from massloop_console.drawing.charts import Points
from massloop_console.index.tags import listed
from massloop_console.index.views import RunView


class Losses(NamedTuple):
    training: Points
    validation: Points


def _latest(run: RunView, generation: int) -> object:
    """The step's own signed event stands for all that came before it."""
    facts = run.tagged(listed("training_progressed", generation), 1)
    return tuple((fact.sequence, fact.event.SerializeToString()) for fact in facts)


@cached(LRUCache(64), key=_latest, lock=threading.Lock())
def losses_of(run: RunView, generation: int) -> Losses:
    """A step that was taken again after a crash counts as it was taken last."""
    facts = reversed(run.tagged(listed("training_progressed", generation)))
    steps = {fact.event.training_progressed.step: fact.event.training_progressed for fact in facts}
    taken = [steps[step] for step in sorted(steps)]
    return Losses(
        tuple((one.step, one.loss) for one in taken),
        tuple((one.step, one.validation_loss) for one in taken if one.HasField("validation_loss")),
    )
