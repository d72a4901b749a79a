"""Work that has been handed out, and which service does each kind."""

from dataclasses import dataclass, field

from massloop.domain.settings import Role, Settings
from massloop.governance.mandate import Service
from massloop.v1.work_pb2 import Work

SUSPECT_DEATHS = 2
SERVICE_FOR: dict[str, Service] = {
    "episode": "executor",
    "verdict": "evaluator",
    "likelihood": "evaluator",
    "proposal": "optimizer",
    "selection": "selector",
    "dataset": "trainer",
    "training": "trainer",
    "inspection": "authority",
    "review": "authority",
    "trial": "authority",
    "labels": "authority",
}
ROLE_FOR: dict[str, Role] = {
    "episode": "executor",
    "verdict": "evaluator",
    "likelihood": "evaluator",
    "proposal": "optimizer",
}
"""The kinds of work that use tokens."""


def kind_of(work: Work) -> str:
    return work.WhichOneof("kind") or ""


def model_key(settings: Settings, work: Work) -> str:
    """Which of `settings.models` does the work."""
    if work.panelist:
        return f"measure.panel.{work.panelist - 1}"
    role = ROLE_FOR.get(kind_of(work))
    return settings.key_of(role) if role and not work.HasField("weights") else "model"


def work_id(generation: int, task_id: str, label: str) -> str:
    return "/".join(part for part in (f"g{generation}", task_id, label) if part)


@dataclass(slots=True)
class Tokens:
    input: int = 0
    output: int = 0
    cached: int = 0
    cache_write: int = 0
    """Of the input: those read from a provider's prompt cache, and those stored in it."""


@dataclass(slots=True)
class OpenWork:
    """Work that has no result yet."""

    work: Work
    kind: str
    service: Service
    generation: int
    cause: int
    """The sequence number of the event that made it due, or of its latest assignment."""
    attempt: int = 0
    replica: str = ""
    reserved: int = 0
    reserved_cost: float = 0
    needs: Tokens | None = None
    """What an earlier attempt said that it lacked room for."""
    step: int = 0
    reported_ms: int = 0
    """The run's `running_ms` at its assignment, or for training at its latest report."""
    charged: Tokens = field(default_factory=Tokens)
    resume_from: str = ""
    deaths: int = 0
    """How many replicas have died under it since it last made progress."""
    stall: str = ""
    """What its attempt says that it is waiting for."""

    @classmethod
    def of(cls, work: Work, generation: int, cause: int, earlier: "OpenWork | None") -> "OpenWork":
        """It goes on from the `earlier` attempts at that id, if they were at the same work."""
        kind = work.WhichOneof("kind") or ""
        opened = cls(work, kind, SERVICE_FOR[kind], generation, cause)
        if earlier:
            opened.attempt = earlier.attempt
            if earlier.work == work:
                opened.resume_from, opened.deaths = earlier.resume_from, earlier.deaths
                opened.needs = earlier.needs
        return opened

    @property
    def suspect(self) -> bool:
        """Two suspects never share a replica, so that only the guilty one goes on dying."""
        return self.deaths >= SUSPECT_DEATHS
