"""The runs that can still move and their plans, kept up from the records that land."""

from collections.abc import Iterator, Mapping

from massloop.adapters.log.port import Record
from massloop.governance.mandate import PRINCIPAL, Service
from massloop.method.plan import Plan
from massloop.method.queue import Queue
from massloop.state.events import FORMAT, event_of
from massloop.state.run import Run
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
        self._plans: dict[Run, Plan] = {}
        journal.watchers.append(self._landed)

    def plan(self, run: Run) -> Plan:
        return self._plans.get(run) or self._plans.setdefault(run, Plan(run))

    def queues(self, run: Run) -> Mapping[Service, Queue]:
        """Its work that waits for a slot, if this controller drives it."""
        return self._plans[run].queued if run in self._plans else {}

    def changed(self) -> set[Run]:
        """Bring `open` up to date. Returns the runs that have had events since the last call."""
        touched = list(self._every_run() if self._touched is None else self._touched)
        self._touched = {}
        for run in touched:
            if run.active or run.running:
                self.open[run] = None
            else:
                self.open.pop(run, None)
                self._plans.pop(run, None)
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
        event = event_of(record.data)
        # An act may name a run and still be about them all.
        if event.run in runs and event.emitter != PRINCIPAL:
            self._touched[run := runs[event.run]] = None
            if run.state.format < FORMAT:
                self._plans.pop(run, None)  # Decisions were inferred, with no event.
            elif run in self._plans:
                self._plans[run].note(event)
        else:
            for run in runs.values():
                self._plans.pop(run, None)
            self._touched.update(dict.fromkeys(runs.values()))
            self.acts_landed = True
