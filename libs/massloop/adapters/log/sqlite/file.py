"""Connecting to the file, and saying what is wrong with it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from massloop.errors import FatalError, MassloopError, OutageError

BUSY_SECONDS = 30.0


def is_frozen(path: Path) -> bool:
    """Whether no writer has it open, and SQLite could not make the files that a reader needs."""
    return not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()


def connect(path: Path) -> sqlite3.Connection:
    """A connection to a frozen file will not see what a writer adds later."""
    return sqlite3.connect(
        path.as_uri() + "?immutable=1" * is_frozen(path),
        timeout=BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )


def code_of(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise _explain(path, error) from error


def _explain(path: Path, error: Exception) -> MassloopError:
    match code_of(error):
        case sqlite3.SQLITE_FULL:
            return FatalError(
                f"the disk that holds the event log {path} is full. Nothing recorded is lost: "
                "free some space, then resume."
            )
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return FatalError(
                f"the event log {path} is damaged, or is not a log ({error}). "
                "Restore it from a backup, or use another home."
            )
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            return OutageError(
                f"another program has held the event log {path} locked for {BUSY_SECONDS:g} s; "
                "close that program"
            )
    return FatalError(
        f"the event log {path} cannot be used: {error}. Check that its disk is not full and "
        "that its folder can be written."
    )
