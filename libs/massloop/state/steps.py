"""What the method can ask for, and that while it waits or is in hand."""

from dataclasses import dataclass, field

from massloop.governance.mandate import Service
from massloop.v1.events_pb2 import (
    CycleAbandoned,
    GenerationPromoted,
    IncumbentChosen,
    RunStopped,
    SearchClosed,
)
from massloop.v1.governance_pb2 import ChangeRequested, DivergenceDetected, StandingGrantUsed
from massloop.v1.work_pb2 import Work

SUSPECT_DEATHS = 2


class Wait:
    """Nothing to hand out: a person must answer, or work that was asked for must end."""


@dataclass
class Barrier(Wait):
    """As a track's last step: nothing more falls due before all this work has its results."""

    work: set[str]


WAIT = Wait()
Decision = (
    IncumbentChosen
    | SearchClosed
    | GenerationPromoted
    | CycleAbandoned
    | RunStopped
    | ChangeRequested
    | StandingGrantUsed
    | DivergenceDetected
)
Step = Work | Decision | Wait
SERVICE_FOR: dict[str, Service] = {
    "episode": "executor",
    "verdict": "evaluator",
    "proposal": "optimizer",
    "selection": "selector",
    "dataset": "trainer",
    "training": "trainer",
    "inspection": "authority",
    "review": "authority",
    "trial": "authority",
}


def kind_of(work: Work) -> str:
    return work.WhichOneof("kind") or ""


@dataclass
class Tokens:
    input: int = 0
    output: int = 0


@dataclass
class OpenWork:
    """Work that is due and has no result yet."""

    work: Work
    kind: str = field(init=False)
    service: Service = field(init=False)
    generation: int
    cause: int
    """The sequence number of the event that made it due, or of its latest assignment."""
    attempt: int = 0
    replica: str = ""
    reserved: int = 0
    step: int = 0
    charged: Tokens = field(default_factory=Tokens)
    resume_from: str = ""
    deaths: int = 0
    """How many replicas have died under it since it last made progress."""
    after_search: bool = False
    """Whether its task's search is over, so that little work waits on it."""

    @property
    def suspect(self) -> bool:
        """Two suspects never share a replica, so that only the guilty one goes on dying."""
        return self.deaths >= SUSPECT_DEATHS

    @property
    def track(self) -> str:
        """The id of its track, for work that has one."""
        return self.work.id.split("/")[1]

    def __post_init__(self) -> None:
        self.kind = kind_of(self.work)
        self.service = SERVICE_FOR[self.kind]


@dataclass(frozen=True)
class Due:
    """A decision for the controller to record."""

    decision: Decision
    generation: int
    cause: int
