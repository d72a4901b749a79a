"""What the services ask of the event log."""

import hashlib
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from massloop.errors import FatalError

MAX_RECORD_BYTES = 900_000

Use = Literal["own", "append", "read"]
"""What a process does with a log, and so which rights it needs. Only an owner makes a topic."""


def refuse_oversize(data: bytes) -> None:
    if len(data) > MAX_RECORD_BYTES:
        raise FatalError(
            f"an event of {len(data):,} bytes is over the log's limit of {MAX_RECORD_BYTES:,}; "
            "content this large belongs in an artifact"
        )


class Record(NamedTuple):
    mandate: str
    data: bytes


@dataclass(frozen=True)
class Place:
    """The last record read from a partition, by which a reader knows that log again."""

    partition: int
    offset: int
    digest: bytes

    @classmethod
    def of(cls, partition: int, offset: int, data: bytes) -> "Place":
        return cls(partition, offset, hashlib.sha256(data).digest())


@dataclass(frozen=True)
class Mark:
    """How far a reader had come."""

    log: str
    """Drawn when the log was made. A restored log has another."""
    places: tuple[Place, ...]
    checksum: int = 0
    """Of all the records read, in a log whose records can be changed in place."""
    version: int = 0
    """That log's own sign that none has been; 0 where it gives none."""


class Reader(Protocol):
    """A place in the log. For one thread at a time."""

    @property
    def lag(self) -> int:
        """How many records, of any mandate, the last poll saw and left unread."""

    def poll(self, timeout: float) -> list[Record]:
        """The next records, a bounded batch, waiting up to `timeout` seconds for the first.

        An empty list means that every record acknowledged before this call has been returned.
        After an OutageError it goes on where it was.
        """

    def mark(self) -> Mark: ...

    def close(self) -> None: ...


class ReadableLog(Protocol):
    def reader(self, mandate: str | None = None, after: Mark | None = None) -> Reader:
        """Reads one mandate's records, or all, from the first or from a like reader's mark.

        Raises DamagedLogError if the log does not hold what was marked.
        """

    def close(self) -> None: ...


class EventLog(ReadableLog, Protocol):
    """Append-only. Every reader sees one mandate's records in the same order.

    A log that is down raises OutageError; a full disk or a refused record, FatalError.
    """

    def append(self, mandate: str, *records: bytes) -> None:
        """Returns once all are durable, in order. Safe from several threads and processes.

        After an OutageError, any of them may still have landed.
        """
