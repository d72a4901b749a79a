"""One training by digests alone, so that any machine with the artifact store can carry it out."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

from massloop.adapters.artifacts.key_value import KeyValueStore
from massloop.adapters.job import Job
from massloop.domain.documents import Digest, Document, digest_of
from massloop.domain.settings import TrainingSettings
from massloop_trainer.spec import Peers, Retained, Step

NAMESPACE = "training"

D = TypeVar("D", bound=Document)


class TrainingRequest(Document):
    format: Literal[1] = 1
    base: str
    """A hub name or a folder, as the user wrote it."""
    revision: str | None
    training: TrainingSettings
    seed: int
    dataset: Digest
    parent: str
    merge: bool
    """Whether the parent goes into a new base, and not into the adapter."""
    checkpoints: tuple[Digest, ...] = ()
    """Those to go on from, the latest last."""

    @classmethod
    def of(cls, job: Job) -> "TrainingRequest":
        return cls(
            base=job.settings.model.weights,
            revision=job.settings.model.revision,
            training=job.settings.training,
            seed=job.work.seed,
            dataset=job.work.training.dataset,
            parent=job.work.weights.adapter,
            merge=job.work.training.merge,
            checkpoints=tuple(filter(None, [job.assignment.resume_from])),
        )


class Report(Document):
    at: Step
    checkpoint: Digest | None = None


class Outcome(Document):
    adapter: Digest
    merged: str
    rank: int
    base: Digest
    kept: Step
    gpu: bool
    retention: Retained | None = None


class Failure(Document):
    cause: str
    fatal: bool


class Notes(Document):
    """How far a training has come. They outlast the attempts that watch it."""

    format: Literal[1] = 1
    reports: tuple[Report, ...] = ()
    starts: int = 0
    """Pods that have begun since the last checkpoint."""
    outcome: Outcome | None = None
    failure: Failure | None = None

    def reports_up_to(self, checkpoint: str | None) -> tuple[Report, ...]:
        places = (n for n, r in enumerate(self.reports, 1) if r.checkpoint == checkpoint)
        return self.reports[: max(places, default=0)] if checkpoint else ()


OnReport = Callable[[Report], Awaitable[None]]


def key_of(job: Job) -> str:
    """The same for every attempt at one piece of work, on any trainer and under any release."""
    work = job.work
    parts = (job.assignment.run, work.id, work.training.dataset, work.weights.adapter)
    return digest_of("\0".join(parts).encode()).removeprefix("sha256:")[:16]


@dataclass(frozen=True)
class Mailbox:
    """What passes between the trainer and a Job's pod. Each method blocks."""

    key_values: KeyValueStore
    key: str

    def request(self) -> TrainingRequest | None:
        return self._read("order.json", TrainingRequest)

    def notes(self) -> Notes:
        return self._read("notes.json", Notes) or Notes()

    def peers(self) -> Peers | None:
        """Where the first of several pods waits for the others, who then need no Service."""
        return self._read("peers.json", Peers)

    def peer_failure(self) -> Failure | None:
        """Only the first pod writes the notes."""
        return self._read("failure.json", Failure)

    def lease(self) -> bytes | None:
        """It keeps changing for as long as a trainer wants the work."""
        return self.key_values.get(f"{self.key}.lease")

    def put_request(self, request: TrainingRequest) -> None:
        self.key_values.put(f"{self.key}.order.json", request.to_json().encode())

    def put_notes(self, notes: Notes) -> None:
        self.key_values.put(f"{self.key}.notes.json", notes.to_json().encode())

    def put_peers(self, peers: Peers) -> None:
        self.key_values.put(f"{self.key}.peers.json", peers.to_json().encode())

    def put_peer_failure(self, failure: Failure) -> None:
        self.key_values.put(f"{self.key}.failure.json", failure.to_json().encode())

    def forget_peers(self) -> None:
        for name in ("peers.json", "failure.json"):
            self.key_values.delete(f"{self.key}.{name}")

    def put_lease(self, lease: bytes) -> None:
        self.key_values.put(f"{self.key}.lease", lease)

    def end_lease(self) -> None:
        self.key_values.delete(f"{self.key}.lease")

    def clear(self) -> None:
        self.forget_peers()
        for name in ("lease", "order.json", "notes.json"):
            self.key_values.delete(f"{self.key}.{name}")

    def _read(self, name: str, kind: type[D]) -> D | None:
        if (data := self.key_values.get(f"{self.key}.{name}")) is None:
            return None
        return kind.from_stored(data, f"the {name} that a trainer and its Job share")
