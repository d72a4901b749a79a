"""Folding a log to its present end, from a snapshot where there is a good one. All of it blocks."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Protocol

from massloop.core.ledger import Ledger
from massloop.core.merkle import Frontier
from massloop.log.port import DamagedLogError, EventLog, Reader, Record
from massloop.log.snapshots import Snapshots

SNAPSHOT_RECORDS = 2_000
"""A tail of this many is worth a new snapshot."""


class Witness(Protocol):
    """What a mandate's first `events` events once were."""

    @property
    def events(self) -> int: ...

    def require(self, tree: Frontier) -> None: ...


def read(log: EventLog, mandate: str | None, follow: bool = False) -> Iterator[Record]:
    with closing(log.reader(mandate)) as reader:
        while (records := reader.poll(1 if follow else 0)) or follow:
            yield from records


def ledger_over(log: EventLog) -> Ledger:
    """An empty ledger that can look back in `log`."""
    return Ledger(lambda mandate: (record.data for record in read(log, mandate)))


class Fold:
    def __init__(self, log: EventLog, snapshots: Snapshots | None) -> None:
        self.ledger, self._snapshots = ledger_over(log), snapshots
        self.reader = self._resumed(log) or log.reader()
        self.tail = 0
        """How many records have been folded since the snapshot."""

    def close(self) -> None:
        self.reader.close()

    def advance(
        self,
        witnesses: Mapping[str, Witness] | None = None,
        wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        """Fold to the end, and write a snapshot if one is due. Read `witnesses` before this.

        It gives up once it is no longer `wanted`.
        """
        witnesses = witnesses or {}

        def compare(mandate: str, at_end: bool = False) -> None:
            if witness := witnesses.get(mandate):
                state = self.ledger.state(mandate)
                short = at_end and state.sequence < witness.events and not state.halted
                if short or state.sequence == witness.events:
                    witness.require(state.tree)

        for mandate in witnesses:
            compare(mandate)
        while records := self.reader.poll(0):
            if not wanted():
                return
            for record in records:
                self.ledger.land(record.mandate, record.data)
                compare(record.mandate)
            self.tail += len(records)
        for mandate in witnesses:
            compare(mandate, at_end=True)
        if self._snapshots and self.tail >= SNAPSHOT_RECORDS and not self.ledger.crashed:
            self._snapshots.save(self.reader.mark(), self.ledger.states.values())
            self.tail = 0

    def _resumed(self, log: EventLog) -> Reader | None:
        if not self._snapshots or not (loaded := self._snapshots.load()):
            return None
        mark, states = loaded
        try:
            reader = log.reader(after=mark)
        except DamagedLogError:
            self._snapshots.pass_over("it is ahead of this log, or of another")
            return None
        self.ledger.adopt(states)
        return reader
