"""Folding a log to its present end, from a snapshot where there is a good one. All of it blocks."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Protocol

from massloop.adapters.log.port import DamagedLogError, EventLog, Reader, Record
from massloop.adapters.log.snapshots import Snapshot, Snapshots
from massloop.adapters.log.vouchers import Voucher
from massloop.governance.merkle import Frontier
from massloop.state.ledger import Ledger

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
    """It starts with vouchers where it has any, and again with every check if one is not met."""

    ledger: Ledger
    reader: Reader
    tail: int
    """How many records have been folded since the snapshot."""

    def __init__(
        self,
        log: EventLog,
        snapshots: Snapshots | None,
        vouchers: Mapping[str, Voucher] | None = None,
    ) -> None:
        self._log, self._snapshots = log, snapshots
        snapshot = self._begin()
        self._vouchers = {
            mandate: voucher
            for mandate, voucher in {**snapshot.vouchers, **(vouchers or {})}.items()
            if voucher.events > self.ledger.state(mandate).sequence
        }
        """Those that the fold has yet to meet."""

    def close(self) -> None:
        self.reader.close()

    def advance(
        self,
        witnesses: Mapping[str, Witness] | None = None,
        wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        """Fold to the end, and write a snapshot if one is due. Read `witnesses` before this.

        It gives up once it is no longer `wanted`, and its ledger is then of no use.
        """
        witnesses = witnesses or {}
        if self._vouchers and not self._fold_vouched(witnesses, wanted) and wanted():
            self.close()
            self._begin()
        self._fold(witnesses, wanted)
        due = self.tail >= SNAPSHOT_RECORDS and not self.ledger.crashed
        if self._snapshots and due and wanted():
            self._snapshots.save(self.reader.mark(), self.ledger.states.values())
            self.tail = 0

    def _begin(self) -> Snapshot:
        self.ledger, self.tail = ledger_over(self._log), 0
        snapshot = self._snapshots.load() if self._snapshots else Snapshot()
        self.reader = self._resumed(snapshot) or self._log.reader()
        return snapshot

    def _resumed(self, snapshot: Snapshot) -> Reader | None:
        if not self._snapshots or not snapshot.mark:
            return None
        try:
            reader = self._log.reader(after=snapshot.mark)
        except DamagedLogError:
            self._snapshots.pass_over("it is ahead of this log, or of another")
            return None
        self.ledger.adopt(snapshot.states)
        return reader

    def _fold_vouched(self, witnesses: Mapping[str, Witness], wanted: Callable[[], bool]) -> bool:
        """Whether the ledger is what a fold with every check would have made."""
        self.ledger.vouched, sound = self._vouchers, False
        # What a witness objects to may be a forgery, which a check would have set aside.
        with suppress(DamagedLogError):
            self._fold(witnesses, wanted)
            sound = not self.ledger.crashed and self._vouchers.keys().isdisjoint(self.ledger.states)
        self._vouchers.clear()
        return sound

    def _fold(self, witnesses: Mapping[str, Witness], wanted: Callable[[], bool]) -> None:
        ledger, vouchers = self.ledger, self._vouchers
        sizes = {one.events for claims in (vouchers, witnesses) for one in claims.values()}

        def compare(mandate: str, at_end: bool = False) -> None:
            state, witness = ledger.state(mandate), witnesses.get(mandate)
            size = state.tree.size
            if (voucher := vouchers.get(mandate)) and size == voucher.events:
                if Voucher.of(state) != voucher:
                    raise DamagedLogError(f"the log of mandate {mandate[:12]} has changed")
                del vouchers[mandate]
            short = at_end and not state.halted
            if witness and (size == witness.events or (short and size < witness.events)):
                witness.require(state.tree)

        for mandate in witnesses:
            compare(mandate)
        while wanted() and (records := self.reader.poll(0)):
            for mandate, data in records:
                if not ledger.land(mandate, data) and ledger.states[mandate].sequence in sizes:
                    compare(mandate)
            self.tail += len(records)
        for mandate in witnesses if wanted() else ():
            compare(mandate, at_end=True)
