"""What the method can ask for."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeVar

from massloop.v1 import events_pb2 as events
from massloop.v1 import governance_pb2 as governance
from massloop.v1.work_pb2 import Work

T = TypeVar("T")


class Wait:
    """Nothing to hand out: a person must answer, or work that was asked for must end."""


WAIT = Wait()
Decision = (
    events.CycleOpened
    | events.JudgeTested
    | events.ReserveReached
    | events.IncumbentChosen
    | events.SearchClosed
    | events.TaskFinished
    | events.RowsSelected
    | events.MeasurementOpened
    | events.HoldoutDrawn
    | events.GenerationPromoted
    | events.GenerationRejected
    | events.CycleAbandoned
    | events.ApprovalAwaited
    | events.RunStopped
    | governance.ChangeRequested
    | governance.StandingGrantUsed
    | governance.DivergenceDetected
)
Step = Work | Decision | Wait
Asks = Generator[Step, None, T | None]
"""Yields what is due. `yield from` gives its result, or None while there is none."""


@dataclass(frozen=True)
class Due:
    """A decision for the controller to record."""

    decision: Decision
    generation: int
    cause: int


def exhaust(asking: Asks[T]) -> tuple[list[Step], T | None]:
    """All that it asks for, and what it returns."""
    steps = []
    try:
        while True:
            steps.append(next(asking))
    except StopIteration as end:
        return steps, end.value
