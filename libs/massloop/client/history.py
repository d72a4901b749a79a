"""A run's past, replayed from the log by the reader."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from massloop.adapters.log import replay
from massloop.client.session import PATIENCE_SECONDS
from massloop.client.source import Source
from massloop.domain.documents import JsonObject
from massloop.errors import DamagedLogError, FatalError, InputError, OutageError, UpgradeError
from massloop.state.events import as_json, payload_of
from massloop.state.ledger import Ledger, TreeHead
from massloop.state.run import State
from massloop.v1.events_pb2 import Event, SignedEvent
from massloop.views.documents import RunStatus, View
from massloop.views.status import status_of

PROGRESS = {"handoff_checked", "recall_issued", "training_progressed", "work_failed"}
"""The events of an attempt that are not its result. They are most of a log."""

_RETRY_SECONDS = 1


class LoggedEvent(View):
    sequence: int
    type: str
    format: int
    mandate: str
    run: str
    generation: int
    cause: int
    emitter: str
    method: str
    key: str
    time: str
    attempt: JsonObject | None
    payload: JsonObject


def time_of(event: Event, timespec: str) -> str:
    """Empty for an impossible one: the state does not judge a person's clock."""
    try:
        return datetime.fromtimestamp(event.time_ms / 1000, UTC).isoformat(timespec=timespec)
    except (ValueError, OverflowError, OSError):
        return ""


class History:
    def __init__(self, source: Source, status: RunStatus) -> None:
        self._source = source
        self._run = status.run
        self._known = status.events
        self._inherits = dict(status.inherits)
        self._record = b""
        self._ledger = Ledger(source.records)
        self.state = self._ledger.states[status.mandate] = self._ledger.state(status.mandate)

    def accepted(self, follow: bool = False, until: int | None = None) -> Iterator[Event]:
        """The run's events, those that it inherits and its mandate's, applying each as it goes.

        Following ends when the run cannot move.
        """
        records = self._following() if follow else self._source.records(self.state.id)
        for event, record in self._ledger.read(self.state.id, records):
            self._record, sequence = record, self.state.sequence
            if event.run in ("", self._run) or sequence <= self._inherits.get(event.run, 0):
                yield event
            if sequence == until:
                return
            run = self.state.runs.get(self._run)
            if follow and sequence >= self._known and run and (not run.active or run.blocked):
                return
        if self.state.sequence < self._known:
            self.state.mark_damaged(f"It has {self.state.sequence} events, and had {self._known}")
            self.state.require_whole()

    def _following(self) -> Iterator[bytes]:
        """Outlasts a restart of the server or the log, and gives each record once."""
        given, last, away_since = 0, b"", None
        while True:
            try:
                for count, record in enumerate(self._source.records(self.state.id, True), 1):
                    away_since = None
                    if count == given and record != last:
                        raise FatalError("the log was replaced while it was followed; start again")
                    if count > given:
                        given, last = count, record
                        yield record
                return
            except OutageError:
                away_since = away_since or time.monotonic()
                if not given or time.monotonic() > away_since + PATIENCE_SECONDS:
                    raise
                time.sleep(_RETRY_SECONDS)

    def signer(self) -> str:
        """Who signed the latest event: an approver's name, or else the key."""
        key = SignedEvent.FromString(self._record).key.hex()
        return next(
            (name for name, known in self.state.terms.approvers.items() if known == key), key
        )

    def events(self, follow: bool) -> Iterator[LoggedEvent]:
        for event in self.accepted(follow):
            yield LoggedEvent(
                sequence=self.state.sequence,
                type=event.WhichOneof("payload") or "",
                format=event.format,
                mandate=event.mandate,
                run=event.run,
                generation=event.generation,
                cause=event.cause,
                emitter=event.emitter,
                method=event.method,
                key=SignedEvent.FromString(self._record).key.hex(),
                time=time_of(event, "milliseconds"),
                attempt=as_json(event.attempt) if event.HasField("attempt") else None,
                payload=as_json(payload_of(event)),
            )

    def replay(self, until: int | None) -> RunStatus:
        if until is not None and not 1 <= until <= self._known:
            raise InputError(f"run {self._run} has events 1 to {self._known}, and no event {until}")
        if until is None and (state := self._replayed_quickly()):
            return status_of(state, state.runs[self._run])
        for _ in self.accepted(until=until):
            pass
        if run := self.state.runs.get(self._run):
            return status_of(self.state, run)
        raise InputError(f"run {self._run} had not started by event {until}; try a later one")

    def _replayed_quickly(self) -> State | None:
        """A long log, without checking again the signatures that the source's own reading has."""
        for known in self._source.mandates() if self._known >= replay.SNAPSHOT_RECORDS else ():
            if known.mandate == self.state.id:
                ledger = Ledger(self._source.records)
                ledger.expect(known.mandate, TreeHead(known.events, known.root), verified=True)
                with suppress(DamagedLogError, UpgradeError):
                    deque(ledger.read(known.mandate), maxlen=0)
                    return ledger.state(known.mandate)
        return None
