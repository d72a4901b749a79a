"""A project as read from disk, checked, and ready to be stored."""

from dataclasses import dataclass
from pathlib import Path

from massloop.domain.contract import Contract
from massloop.domain.scorers.registry import Match
from massloop.domain.settings import Settings
from massloop.domain.task import Split, TextInput
from massloop.domain.workflow import Workflow
from massloop.project.terms import Terms


@dataclass(frozen=True)
class TaskSource:
    id: str
    instruction: str
    split: Split = "train"
    inputs: Path | None = None
    workflow: Workflow | None = None
    contract: Contract | None = None
    protected: tuple[str, ...] = ()
    timeout_seconds: float | None = None
    answer: str | None = None
    tests: Path | None = None
    guards: Path | None = None
    known_bad: Path | None = None
    verifier_timeout_seconds: float | None = None
    text: TextInput | None = None
    match: Match = "auto"
    row_id: str | None = None


@dataclass(frozen=True)
class ListReport:
    """What became of a list."""

    rows: int
    first: str
    """The id of its first train task."""
    unused_columns: tuple[str, ...]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Project:
    settings: Settings
    tasks: tuple[TaskSource, ...]
    """Sorted by id, with the config's workflow and contract filled in where they have none."""
    terms: Terms | None = None
    """Its mandate.yaml."""
    listing: ListReport | None = None
    """If the tasks came from a list."""
