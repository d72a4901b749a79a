"""Events on disk, found by number, by tag or by their words.

The database is SQLite's private temporary one: it has no name, and goes with the process. Every
query walks an index for one page of rows, and none counts, so none slows as the log grows.
"""

import heapq
import re
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from massloop.state.events import payload_of
from massloop.v1.events_pb2 import Event, SignedEvent

SPAN = 1 << 40
"""An event's row is its mandate's number times this, plus its sequence number."""

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -16000;
CREATE TABLE events (row INTEGER PRIMARY KEY, signer TEXT, record BLOB);
CREATE TABLE aside (row INTEGER PRIMARY KEY, after INTEGER, reason TEXT, record BLOB);
CREATE TABLE tags (run, tag, row, PRIMARY KEY (run, tag, row)) WITHOUT ROWID;
CREATE TABLE moments (run, row, moment, PRIMARY KEY (run, row)) WITHOUT ROWID;
CREATE VIRTUAL TABLE words USING fts5(filters, text, content='', columnsize=0);
"""
_INSERTS = {
    "events": "INSERT INTO events VALUES (?, ?, ?)",
    "aside": "INSERT INTO aside VALUES (?, ?, ?, ?)",
    "tags": "INSERT OR IGNORE INTO tags VALUES (?, ?, ?)",
    "moments": "INSERT OR REPLACE INTO moments VALUES (?, ?, ?)",
    "words": "INSERT INTO words (rowid, filters, text) VALUES (?, ?, ?)",
}
_BATCH = 500


@dataclass(frozen=True)
class Fact:
    """An accepted event."""

    sequence: int
    event: Event
    signer: str
    """An approver's name, or else the role."""
    key: str

    @property
    def type(self) -> str:
        return self.event.WhichOneof("payload") or ""

    @property
    def payload(self) -> Message:
        return payload_of(self.event)


class Store:
    """One thread writes, and any may read. A write shows after `flush`."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self._lock = threading.Lock()
        self._pending: defaultdict[str, list[tuple[object, ...]]] = defaultdict(list)

    def add(self, table: str, *row: object) -> None:
        self._pending[table].append(row)
        if len(self._pending[table]) >= 4 * _BATCH:
            self.flush()

    def flush(self) -> None:
        with self._lock, self._db:
            for table, rows in self._pending.items():
                self._db.executemany(_INSERTS[table], rows)
        self._pending.clear()

    def inherit(self, run: int, parent: int, last_row: int) -> None:
        self.flush()
        self._rows(
            "INSERT OR IGNORE INTO tags SELECT ?, tag, row FROM tags WHERE run = ? AND row <= ?",
            (run, parent, last_row),
        )

    def records(self, base: int) -> Iterator[bytes]:
        """A mandate's records in the log's order, with those set aside. For the writer."""
        self.flush()
        accepted = ((row - base, 0, record) for row, _, record in self._all("events", base))
        aside = ((after, row, record) for row, after, _, record in self._all("aside", base))
        return (record for _, _, record in heapq.merge(accepted, aside))

    def _all(self, table: str, base: int) -> Iterator[Any]:
        query, last = f"SELECT * FROM {table} WHERE row > ? AND row < ? ORDER BY row LIMIT ?", base
        while rows := self._rows(query, (last, base + SPAN, _BATCH)):
            yield from rows
            last = rows[-1][0]

    def between(self, low: int, high: int, limit: int) -> list[Fact]:
        """Newest first, as are `tagged`, `matching` and `set_aside`. Neither end is included."""
        query = "SELECT * FROM events WHERE row > ? AND row < ? ORDER BY row DESC LIMIT ?"
        return _facts(self._rows(query, (low, high, limit)))

    def tagged(self, run: int, tag: str, high: int, limit: int) -> list[Fact]:
        query = """SELECT events.* FROM tags CROSS JOIN events USING (row)
            WHERE run = ? AND tag = ? AND tags.row < ? ORDER BY tags.row DESC LIMIT ?"""
        return _facts(self._rows(query, (run, tag, high, limit)))

    def matching(
        self, text: str, filters: Sequence[str], low: int, high: int, limit: int
    ) -> list[Fact]:
        terms = [f'filters:"{as_filter(name)}"' for name in filters]
        for word in text.split():
            if phrase := " ".join(re.findall(r"[^\W_]+", word)):
                # Only a digest is matched by its start: a short prefix reads most of the index.
                start = "*" if re.search(r"(^| )[0-9a-f]{6,63}$", phrase) else ""
                terms.append(f'text:"{phrase}"{start}')
        if not terms:
            return [] if text.strip() else self.between(low, high, limit)
        query = """SELECT * FROM events WHERE row IN (
            SELECT rowid FROM words WHERE words MATCH ? AND rowid > ? AND rowid < ?
            ORDER BY rowid DESC LIMIT ?) ORDER BY row DESC"""
        return _facts(self._rows(query, (" AND ".join(terms), low, high, limit)))

    def set_aside(self, low: int, high: int, limit: int) -> list[tuple[int, int, str]]:
        """Each one's number among those set aside, the event that it came after, and why."""
        query = """SELECT row - ?1, after, reason FROM aside WHERE row > ?1 AND row < ?2
            ORDER BY row DESC LIMIT ?3"""
        return self._rows(query, (low, high, limit))

    def moment(self, run: int, row: int) -> str:
        query = "SELECT moment FROM moments WHERE run = ? AND row <= ? ORDER BY row DESC LIMIT 1"
        return next((found for (found,) in self._rows(query, (run, row))), "")

    def _rows(self, query: str, values: tuple[object, ...]) -> list[Any]:
        with self._lock:
            return self._db.execute(query, values).fetchall()


def as_filter(name: str) -> str:
    """One token, whatever characters the name has."""
    return name.encode().hex()


def _facts(rows: Iterable[tuple[int, str, bytes]]) -> list[Fact]:
    opened = ((row, signer, SignedEvent.FromString(record)) for row, signer, record in rows)
    return [
        Fact(row % SPAN, Event.FromString(signed.body), signer, signed.key.hex())
        for row, signer, signed in opened
    ]
