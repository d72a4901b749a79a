"""Reading a log to its present end, from a snapshot where there is a good one. All of it blocks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing

from massloop.adapters.log.port import Mark, ReadableLog, Reader, Record
from massloop.adapters.log.principals import Principals
from massloop.adapters.log.snapshots import Snapshot, Snapshots
from massloop.errors import DamagedLogError
from massloop.state.ledger import Ledger, TreeHead
from massloop.state.run import State

SNAPSHOT_RECORDS = 2_000
"""A tail of this many is worth a new snapshot."""
Heads = Mapping[str, TreeHead]
"""By mandate."""
Land = Callable[[str, bytes], object]
"""Gives a mandate's next record to the ledger, as `Ledger.land` does."""


def read(log: ReadableLog, mandate: str | None, follow: bool = False) -> Iterator[Record]:
    with closing(log.reader(mandate)) as reader:
        while (records := reader.poll(1 if follow else 0)) or follow:
            yield from records


def ledger_over(log: ReadableLog, principals: Principals | None = None) -> Ledger:
    """An empty ledger that can look back in `log`, and passes over others than `principals`."""
    ledger = Ledger(lambda mandate: (record.data for record in read(log, mandate)))
    if principals:
        ledger.admits = principals.admits
    return ledger


class Replay:
    """It skips signatures that an earlier reading checked, and begins again if that misleads."""

    ledger: Ledger
    reader: Reader
    tail: int
    """How many records have been read since the snapshot."""
    keys: frozenset[str] | None
    """The principals that were known when it began. None if it reads every mandate."""

    def __init__(
        self,
        log: ReadableLog,
        snapshots: Snapshots | None,
        verified: Heads | None = None,
        lazy: bool = False,
        principals: Principals | None = None,
    ) -> None:
        """A `lazy` one is only for writing a snapshot: its ledger lacks the idle mandates."""
        self._log, self._snapshots, self._lazy = log, snapshots, lazy
        self._principals, self.keys = principals, principals.read() if principals else None
        # An earlier reading may have taken in strangers' mandates, and a head would admit them.
        heads = self._begin().verified.items()
        own = {name: head for name, head in heads if not principals or principals.may_own(name)}
        self._verified = {**own, **(verified or {})}

    def close(self) -> None:
        self.reader.close()

    def resume(self, mark: Mark, states: Iterable[State]) -> None:
        """Before `advance`: go on from the `states` that a reading as far as `mark` gave.

        Raises DamagedLogError, and changes nothing, if the log does not hold what was marked.
        """
        reader = self._log.reader(after=mark)
        self.reader.close()
        self.reader = reader
        self.ledger.adopt(states)

    def advance(
        self,
        checkpoints: Heads | None = None,
        wanted: Callable[[], bool] = lambda: True,
        land: Land | None = None,
    ) -> None:
        """Read to the end, and write a snapshot if one is due. Read `checkpoints` before this.

        It gives up once it is no longer `wanted`, and its ledger is then of no use. `land` is for a
        replay with no snapshots and no verified heads, which never begins again.
        """
        verified, self._verified = self._verified, {}
        ahead = {m: head for m, head in verified.items() if head.events > self._sequence(m)}
        if not self._read(checkpoints or {}, ahead, wanted, land) and ahead and wanted():
            # What went wrong may be a forgery, which a check of its signature would have rejected.
            self.close()
            self._begin()
            self._read(checkpoints or {}, {}, wanted, land)
        sound = not self.ledger.crashed and not any(s.damaged for s in self.ledger.states.values())
        if self._snapshots and self.tail >= SNAPSHOT_RECORDS and sound and wanted():
            states = self.ledger.states.values()
            self._snapshots.save(self.reader.mark(), states, self._earlier, self.keys)
            self.tail = 0

    def _begin(self) -> Snapshot:
        self.ledger, self.tail, self._earlier = (
            ledger_over(self._log, self._principals),
            0,
            Snapshot(),
        )
        snapshot = self._snapshots.load() if self._snapshots else Snapshot()
        self.reader = self._resumed(snapshot) or self._log.reader()
        return snapshot

    def _resumed(self, snapshot: Snapshot) -> Reader | None:
        if not self._snapshots or not snapshot.mark:
            return None
        if snapshot.principals is not None and not snapshot.principals >= (self.keys or set()):
            self._snapshots.pass_over("it may lack the mandates of a principal that is new")
            return None
        try:
            states = [] if self._lazy else [*map(snapshot.state, snapshot.encoded)]
        except Exception as error:
            self._snapshots.pass_over(f"it cannot be read ({error})")
            return None
        try:
            reader = self._log.reader(after=snapshot.mark)
        except DamagedLogError:
            self._snapshots.pass_over("it is ahead of this log, or of another")
            return None
        self.ledger.adopt(states)
        if self._lazy:
            self._earlier = snapshot
        return reader

    def _is_encoded(self, mandate: str) -> bool:
        return mandate in self._earlier.encoded and mandate not in self.ledger.states

    def _sequence(self, mandate: str) -> int:
        if self._is_encoded(mandate):
            return self._earlier.verified[mandate].events
        return self.ledger.state(mandate).sequence

    def _decode(self, mandates: Iterable[str]) -> None:
        self.ledger.adopt(map(self._earlier.state, filter(self._is_encoded, mandates)))

    def _read(
        self, checkpoints: Heads, verified: Heads, wanted: Callable[[], bool], land: Land | None
    ) -> bool:
        """Whether the `verified` mandates came out as they should."""
        ledger, land = self.ledger, land or self.ledger.land
        self._decode({*checkpoints, *verified})
        for mandate, head in checkpoints.items():
            ledger.expect(mandate, head)
        for mandate, head in verified.items():
            ledger.expect(mandate, head, verified=True)
        while wanted() and (records := self.reader.poll(0)):
            self._decode({record.mandate for record in records})
            for mandate, data in records:
                land(mandate, data)
            self.tail += len(records)
        ledger.finish()
        return not any(ledger.state(mandate).halted for mandate in verified)
