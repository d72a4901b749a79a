"""One attempt, as the controller hands it to a replica and keeps track of it."""

import asyncio
import math
import time
from dataclasses import dataclass, field

from massloop.errors import MassloopError
from massloop.governance.mandate import Service
from massloop.state.run import Run
from massloop.state.work import OpenWork
from massloop.v1.work_pb2 import Assignment


@dataclass(eq=False)
class Call:
    run: Run
    work: str
    attempt: int
    service: Service
    replica: str
    deaths: int
    since: float = field(default_factory=time.monotonic)
    task: asyncio.Task[None] | None = None
    """None while the replica is one that this controller has not met."""
    returned: bool = False
    called_off: bool = False
    error: MassloopError | None = None
    failed_at: float = -math.inf
    cut_at: float = -math.inf


def assignment_of(run: Run, held: OpenWork) -> Assignment:
    assignment = Assignment(
        mandate=run.state.id,
        run=run.id,
        generation=held.generation,
        cause=held.cause,
        work=held.work,
        attempt=held.attempt,
        replica=held.replica,
        settings_json=run.settings.to_json(),
        resume_from=held.resume_from,
    )
    if held.work.HasField("dataset"):
        tracks = sorted(run.generations[held.generation].task_states.items())
        assignment.chosen.extend(t.chosen for _, t in tracks if t.chosen and t.chosen.train)
    return assignment
