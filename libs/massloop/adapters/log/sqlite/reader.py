"""Reading the file on from a place, and proof that what was read before is still there."""

import sqlite3
import threading
import time
import zlib
from pathlib import Path

from massloop.adapters.log.port import Mark, Place, Record
from massloop.adapters.log.sqlite.file import connect, explained, is_frozen
from massloop.errors import DamagedLogError

BATCH_RECORDS = 500
BATCH_BYTES = 8_000_000
POLL_SECONDS = 0.05
"""How soon a waiting reader sees what another process appended."""
RECHECKED_RECORDS = 50_000
"""A log no longer than this is compared with a mark in full, which also finds a damaged disk."""
_CACHE_KIB = 64
"""A reader passes each page once. SQLite's 2 MB would stay behind in its thread's malloc arena."""
_TRIGGERS = 3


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


BELL = _Bell()


class SqliteReader:
    def __init__(self, path: Path, mandate: str | None, after: Mark | None) -> None:
        self._path = path
        self._mandate = mandate
        self._last = after.places[0] if after and after.places else None
        self._checksum, self._version = (after.checksum, after.version) if after else (0, 0)
        self._recheck_at = 0.0
        self.lag = 0
        with explained(path):
            self._file = path.stat().st_ino
            self._connect()
            try:
                if after:
                    self._require_last()
                    if after.log != self.mark().log:
                        raise self._shortened()
                    if self._last and self._last.offset <= RECHECKED_RECORDS:
                        self._version = 0
                    self._require_unchanged()
            except BaseException:
                self._db.close()
                raise

    def poll(self, timeout: float) -> list[Record]:
        deadline = time.monotonic() + timeout
        while True:
            heard = BELL.rings
            with explained(self._path):
                records = self._next_batch()
            left = deadline - time.monotonic()
            if records or left <= 0:
                return records
            BELL.wait(heard, min(left, POLL_SECONDS))

    def mark(self) -> Mark:
        with explained(self._path):
            (label,) = self._db.execute("SELECT id FROM label").fetchone()
        return Mark(label, (self._last,) if self._last else (), self._checksum, self._version)

    def close(self) -> None:
        self._db.close()

    def _connect(self) -> None:
        self._frozen, self._db = is_frozen(self._path), connect(self._path)
        try:
            self._db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        except BaseException:
            self._db.close()
            raise

    def _require_last(self) -> None:
        if _inode(self._path) != self._file:
            raise DamagedLogError(f"the event log {self._path} was removed or replaced in use")
        if last := self._last:
            query = "SELECT CAST(data AS BLOB) FROM records WHERE position = ?"
            found = self._db.execute(query, (last.offset,)).fetchall()
            if [Place.of(0, last.offset, data) for (data,) in found] != [last]:
                raise self._shortened()

    def _require_unchanged(self) -> None:
        """Triggers forbid every change, and dropping one moves the schema's version for good.

        So what was read is read again only when that has moved, or now and then while one is gone.
        """
        (version,) = self._db.execute("PRAGMA schema_version").fetchone()
        if version == self._version or (began := time.monotonic()) < self._recheck_at:
            return
        triggers = self._db.execute("SELECT count(*) FROM sqlite_master WHERE type = 'trigger'")
        guarded, checksum = triggers.fetchone()[0] >= _TRIGGERS, 0
        for _, mandate, data in self._rows("position <= :last"):
            checksum = _summed(checksum, mandate, data)
        if checksum != self._checksum:
            raise DamagedLogError(
                f"the event log {self._path} has changed or lost records that it had acknowledged"
            )
        self._version = version if guarded else 0
        self._recheck_at = 0 if guarded else began + 20 * (time.monotonic() - began)

    def _rows(self, condition: str, limit: int = -1) -> sqlite3.Cursor:
        only = "" if self._mandate is None else "AND mandate = :mandate"
        # An edit by hand may have left text in place of the bytes.
        return self._db.execute(
            f"SELECT position, mandate, CAST(data AS BLOB) FROM records WHERE {condition} {only} "
            f"ORDER BY position LIMIT {limit}",
            {"last": self._last.offset if self._last else 0, "mandate": self._mandate},
        )

    def _shortened(self) -> DamagedLogError:
        return DamagedLogError(
            f"the event log {self._path} has lost records that it had acknowledged"
        )

    def _next_batch(self) -> list[Record]:
        if self._frozen:  # It may be read-only here alone, as through a mount.
            self._db.close()
            self._connect()
        self._require_last()
        self._require_unchanged()
        rows = self._rows("position > :last", BATCH_RECORDS)
        records: list[Record] = []
        position, size = 0, 0
        for position, mandate, data in rows:  # noqa: B007
            records.append(Record(mandate, data))
            size += len(data)
            if size >= BATCH_BYTES:
                break
        rows.close()
        self.lag = 0
        if records:
            self._last = Place.of(0, position, records[-1].data)
            for record in records:
                self._checksum = _summed(self._checksum, *record)
            self.lag = (
                self._db.execute("SELECT max(position) FROM records").fetchone()[0] - position
            )
        return records


def _summed(checksum: int, mandate: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(str(mandate).encode(), checksum))


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None
