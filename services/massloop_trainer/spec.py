"""What the training entry point is given, and what it says: one `Line` of JSON at a time."""

from pathlib import Path
from typing import Literal

from massloop.domain.documents import Digest, Document
from massloop.domain.settings import TrainingSettings

ADAPTER_CONFIG = "adapter_config.json"
CHECKPOINT_FILE = "checkpoint.json"
CHECKPOINT_FORMAT = b'{"format":1}\n'
"""That file's content. Raise it when TRL or the checkpointer cannot go on from older ones."""


class Peers(Document):
    """The machines of one training."""

    nodes: int
    node: int
    """This one's place among them."""
    host: str
    """The first one's address."""
    port: int = 29_500


class Spec(Document):
    format: Literal[1] = 1
    base: str
    """A hub name or a folder, as the user wrote it."""
    revision: str | None = None
    merged: Path | None = None
    """The model to load in its place, if the parent sits on a merged base."""
    merge: bool = False
    """Whether the parent goes into a new base, and not into the adapter."""
    training: TrainingSettings
    seed: int
    dataset: Path
    parent: Path | None = None
    """The adapter to build on."""
    checkpoint: Path | None = None
    """The checkpoint to go on from."""
    output: Path
    """Gets the adapter and the checkpoints. Whoever reads a checkpoint may remove it."""
    probe: bool = False
    """Whether to measure retention, which changes nothing in the adapter."""
    processes: int = 1
    """On this machine. More than one share each step's windows, under torchrun."""
    sharded: bool = False
    """Whether each process holds a share of the weights, by FSDP."""
    peers: Peers | None = None
    gpus: int = 0
    """How many this machine was given. Training fails if it cannot use them."""
    ends_with_stdin: bool = False
    """Whether to die when standard input closes, as a pipe does however its writer ends."""

    @property
    def world(self) -> int:
        """The processes on all machines."""
        return self.processes * (self.peers.nodes if self.peers else 1)


class Step(Document):
    step: int
    loss: float
    """The mean since the step that was reported before."""
    validation_loss: float | None = None


class Progress(Document):
    kind: Literal["progress"] = "progress"
    at: Step
    checkpoint: Path | None = None


class Retained(Document):
    """As `Retention` in the log."""

    questions: int
    base: int
    right: int
    lost: int
    gained: int


class Trained(Document):
    kind: Literal["trained"] = "trained"
    adapter: Path
    merged: Path | None = None
    """The new base, if one was asked for."""
    rank: int
    base: Digest
    kept: Step
    gpu: bool
    retention: Retained | None = None


class Failed(Document):
    """A failure whose cause is known. Any other is a traceback and an exit status."""

    kind: Literal["failed"] = "failed"
    cause: str


Line = Progress | Trained | Failed
