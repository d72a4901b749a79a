"""The file's schema, and appending to it."""

import sqlite3
import threading
import time
from pathlib import Path

from massloop.adapters.log.port import Mark, Reader, refuse_oversize
from massloop.adapters.log.sqlite.file import BUSY_SECONDS, code_of, connect, explained
from massloop.adapters.log.sqlite.reader import BELL, SqliteReader
from massloop.errors import FatalError, UpgradeError

VERSION = 1
APPLICATION_ID = int.from_bytes(b"MASS")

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


class SqliteLog:
    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._lock = threading.Lock()
        self._waiting: dict[object, list[tuple[str, bytes]]] = {}
        """The rows of each call of `append` that is not over."""
        with explained(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._db = connect(self._path)
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def append(self, mandate: str, *records: bytes) -> None:
        """Threads that have to wait for the disk share their next commit."""
        for record in records:
            refuse_oversize(record)
        call = object()
        self._waiting[call] = [(mandate, record) for record in records]
        with self._lock:
            try:
                if call in self._waiting:
                    self._commit()
            finally:
                # After a failure, each of the others tries for itself.
                self._waiting.pop(call, None)

    def reader(self, mandate: str | None = None, after: Mark | None = None) -> Reader:
        return SqliteReader(self._path, mandate, after)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _commit(self) -> None:
        with explained(self._path), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            calls = self._waiting.copy()
            rows = [row for own in calls.values() for row in own]
            self._db.executemany("INSERT INTO records (mandate, data) VALUES (?, ?)", rows)
        for call in calls:
            del self._waiting[call]
        BELL.ring()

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
                if code_of(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
