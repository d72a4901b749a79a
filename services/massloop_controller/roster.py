"""The runs that can still move, kept up from the records that land, so that no turn scans all."""

from collections.abc import Iterator

from massloop.adapters.log.port import Record
from massloop.governance.mandate import PRINCIPAL
from massloop.state.run import Run
from massloop.v1.events_pb2 import Event, SignedEvent
from massloop_controller.claims import Claims
from massloop_controller.journal import Journal


class Roster:
    def __init__(self, journal: Journal, claims: Claims) -> None:
        self._journal, self._claims = journal, claims
        self.open: dict[Run, None] = {}
        """Those that are active or have attempts out, whoever drives them."""
        self.acts_landed = True
        """Set by each event about a whole mandate."""
        self._touched: dict[Run, None] | None = None
        """None until the log has been read once."""
        journal.watchers.append(self._landed)

    def changed(self) -> set[Run]:
        """Bring `open` up to date. Returns the runs that have had events since the last call."""
        touched = list(self._every_run() if self._touched is None else self._touched)
        self._touched = {}
        for run in touched:
            if run.active or run.running:
                self.open[run] = None
            else:
                self.open.pop(run, None)
                self._claims.release(run.id)
        return set(touched)

    def _every_run(self) -> Iterator[Run]:
        return (
            run for state in self._journal.ledger.states.values() for run in state.runs.values()
        )

    def _landed(self, record: Record, reason: str) -> None:
        if reason or self._touched is None:
            return
        runs = self._journal.ledger.state(record.mandate).runs
        event = Event.FromString(SignedEvent.FromString(record.data).body)
        # An act may name a run and still be about them all.
        if event.run in runs and event.emitter != PRINCIPAL:
            self._touched[runs[event.run]] = None
        else:
            self._touched.update(dict.fromkeys(runs.values()))
            self.acts_landed = True
