"""The event log in one SQLite file, shared by the threads and processes of one machine."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from massloop.errors import FatalError, MassloopError, OutageError, UpgradeError
from massloop.log.port import DamagedLogError, Mark, Place, Reader, Record
from massloop.log.size import refuse_oversize

VERSION = 1
APPLICATION_ID = int.from_bytes(b"MASS")
BATCH_RECORDS = 500
BATCH_BYTES = 8_000_000
BUSY_SECONDS = 30.0
POLL_SECONDS = 0.05
"""How soon a waiting reader sees what another process appended."""

_SCHEMA = (
    """CREATE TABLE records (
        position INTEGER PRIMARY KEY, mandate TEXT NOT NULL, data BLOB NOT NULL)""",
    "CREATE INDEX records_by_mandate ON records (mandate, position)",
    """CREATE TRIGGER no_update BEFORE UPDATE ON records
        BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END""",
    """CREATE TRIGGER no_delete BEFORE DELETE ON records
        BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END""",
    # INSERT OR REPLACE removes a row without firing the trigger on deletes.
    """CREATE TRIGGER no_replace BEFORE INSERT ON records
        WHEN EXISTS (SELECT 1 FROM records WHERE position = NEW.position)
        BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END""",
    "CREATE TABLE label AS SELECT lower(hex(randomblob(16))) AS id",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)


class _Bell:
    """Wakes this process's readers, whichever `SqliteLog` object was appended to."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self.rings = 0

    def ring(self) -> None:
        with self._condition:
            self.rings += 1
            self._condition.notify_all()

    def wait(self, heard: int, timeout: float) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self.rings != heard, timeout)


_BELL = _Bell()


class SqliteLog:
    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._lock = threading.Lock()
        with _explained(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._db = _connect(self._path)
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def append(self, mandate: str, *records: bytes) -> None:
        for record in records:
            refuse_oversize(record)
        rows = [(mandate, record) for record in records]
        with self._lock, _explained(self._path), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany("INSERT INTO records (mandate, data) VALUES (?, ?)", rows)
        _BELL.ring()

    def reader(self, mandate: str | None = None, after: Mark | None = None) -> Reader:
        return _SqliteReader(self._path, mandate, after)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _prepare(self) -> None:
        new = self._is_new()
        self._use_wal()
        self._db.execute("PRAGMA synchronous = FULL")
        if new:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                if self._is_new():
                    for statement in _SCHEMA:
                        self._db.execute(statement)

    def _is_new(self) -> bool:
        application, version, tables = self._db.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if (application, version, tables) == (0, 0, 0):
            return True
        if application != APPLICATION_ID:
            raise FatalError(f"{self._path} is another program's database; choose another path")
        if version > VERSION:
            raise UpgradeError(
                f"the event log {self._path} has format {version}, and this release reads "
                f"{VERSION}; upgrade massloop"
            )
        return False

    def _use_wal(self) -> None:
        # SQLite does not wait for a lock here, so two processes that create one log can collide.
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL").fetchone()
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


class _SqliteReader:
    def __init__(self, path: Path, mandate: str | None, after: Mark | None) -> None:
        self._path = path
        self._mandate = mandate
        self._last = after.places[0] if after and after.places else None
        self.lag = 0
        with _explained(path):
            self._file = path.stat().st_ino
            self._db = _connect(path)
            try:
                if after:
                    self._require_last()
                    if after.log != self.mark().log:
                        raise self._shortened()
            except BaseException:
                self._db.close()
                raise

    def poll(self, timeout: float) -> list[Record]:
        deadline = time.monotonic() + timeout
        while True:
            heard = _BELL.rings
            with _explained(self._path):
                records = self._next_batch()
            left = deadline - time.monotonic()
            if records or left <= 0:
                return records
            _BELL.wait(heard, min(left, POLL_SECONDS))

    def mark(self) -> Mark:
        with _explained(self._path):
            labelled = self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'label'")
            ids = self._db.execute("SELECT id FROM label").fetchall() if labelled.fetchall() else []
        return Mark(ids[0][0] if ids else "", (self._last,) if self._last else ())

    def close(self) -> None:
        self._db.close()

    def _require_last(self) -> None:
        if not self._path.exists() or self._path.stat().st_ino != self._file:
            raise DamagedLogError(f"the event log {self._path} was removed or replaced in use")
        if last := self._last:
            query = "SELECT data FROM records WHERE position = ?"
            found = self._db.execute(query, (last.offset,)).fetchall()
            if [Place.of(0, last.offset, data) for (data,) in found] != [last]:
                raise self._shortened()

    def _shortened(self) -> DamagedLogError:
        return DamagedLogError(
            f"the event log {self._path} has lost records that it had acknowledged"
        )

    def _next_batch(self) -> list[Record]:
        self._require_last()
        only = "" if self._mandate is None else "AND mandate = :mandate"
        rows = self._db.execute(
            f"SELECT position, mandate, data FROM records WHERE position > :after {only} "
            f"ORDER BY position LIMIT {BATCH_RECORDS}",
            {"after": self._last.offset if self._last else 0, "mandate": self._mandate},
        )
        records: list[Record] = []
        position, size = 0, 0
        for row in rows:
            position = row[0]
            records.append(Record(row[1], row[2]))
            size += len(row[2])
            if size >= BATCH_BYTES:
                break
        rows.close()
        self.lag = 0
        if records:
            self._last = Place.of(0, position, records[-1].data)
            self.lag = (
                self._db.execute("SELECT max(position) FROM records").fetchone()[0] - position
            )
        return records


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(
        path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise _explain(path, error) from error


def _explain(path: Path, error: Exception) -> MassloopError:
    match _code(error):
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
