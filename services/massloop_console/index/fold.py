"""Folds each record once, with the core's own `evolve`, and notes what pages will ask for."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count

from massloop.analysis.series import series_of
from massloop.governance.mandate import APPROVER
from massloop.state.events import Rejected, payload_of
from massloop.state.ledger import Ledger
from massloop.state.run import Run, State
from massloop.v1.events_pb2 import Event, SignedEvent
from massloop.views.status import mandate_status, status_of
from massloop_console.index.moments import Moment, Stages
from massloop_console.index.store import SPAN, Store, as_filter
from massloop_console.index.tags import CHANGES, change_of, tags_of, task_of, words_of
from massloop_console.index.views import MandateView, RunView, TaskRows, in_hand, loads_of


@dataclass(frozen=True)
class Snapshot:
    """The whole log at one point."""

    mandates: dict[str, MandateView] = field(default_factory=dict)
    runs: dict[str, RunView] = field(default_factory=dict)
    """Oldest first."""
    erased: frozenset[str] = frozenset()
    records: int = 0
    strangers: int = 0
    """How many mandates are left out, since their principals are not trusted."""


@dataclass
class _RunNotes:
    number: int
    own_from: int
    stages: Stages = field(default_factory=Stages)
    judge_tests: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)


@dataclass
class _Folding:
    state: State
    base: int
    set_aside: int = 0
    runs: dict[str, _RunNotes] = field(default_factory=dict)


class Index:
    """For one thread. Others read the snapshots that it gives."""

    def __init__(self, trusted: Collection[str] = ()) -> None:
        """With `trusted` principals, nothing of another's mandate is folded past its grant."""
        self._store, self._trusted = Store(), trusted
        self._mandates: dict[str, _Folding] = {}
        self._ledger = Ledger(lambda mandate: self._store.records(self._mandates[mandate].base))
        self._numbers = count()
        self._moved: dict[str, set[str]] = {}
        self._latest = Snapshot()
        self.records = 0

    def land(self, mandate: str, record: bytes) -> None:
        self.records += 1
        if mandate not in self._mandates:
            base = len(self._mandates) * SPAN
            state = self._ledger.states[mandate] = self._ledger.state(mandate)
            self._mandates[mandate] = _Folding(state, base)
        folding, moved = self._mandates[mandate], self._moved.setdefault(mandate, set())
        if self._is_strange(state := folding.state):
            return
        try:
            event = self._ledger.apply(mandate, record)
        except Rejected as reason:
            folding.set_aside += 1
            row = folding.base + folding.set_aside
            self._store.add("aside", row, state.sequence, str(reason), record)
            moved.update(state.runs)  # It may tell of tokens that were spent.
            return

        row, kind = folding.base + state.sequence, event.WhichOneof("payload") or ""
        signer = _signer(state, event, record)
        self._store.add("events", row, signer, record)
        tasks = (f"/{task}" for task in (task_of(event), event.work_assigned.work.task_id))
        filters = " ".join(map(as_filter, (kind, event.run, *tasks)))
        words = (kind, signer, event.run, event.attempt.work, *words_of(payload_of(event)))
        self._store.add("words", row, filters, "\n".join(words))
        for run in (state.runs[event.run],) if event.run in state.runs else state.runs.values():
            moved.add(run.id)
            self._note(folding, run, event, kind)

    def _note(self, folding: _Folding, run: Run, event: Event, kind: str) -> None:
        sequence = folding.state.sequence
        row, notes = folding.base + sequence, folding.runs.get(run.id)
        if notes is None:
            settled = sum(bool(generation.outcome) for generation in run.generations)
            notes = _RunNotes(next(self._numbers), settled if run.inherits else 0)
            folding.runs[run.id] = notes
            for parent, at in run.inherits[-1:]:
                self._store.inherit(notes.number, folding.runs[parent].number, folding.base + at)
        if event.work_assigned.work.verdict.damage:
            notes.judge_tests.add(event.work_assigned.work.id)
        for tag in tags_of(event, kind, event.attempt.work in notes.judge_tests):
            self._store.add("tags", notes.number, tag, row)
        if (change := change_of(event)) and change not in notes.changes:
            notes.changes.add(change)
            self._store.add("tags", notes.number, CHANGES, row)
        self._store.add("moments", notes.number, row, Moment.of(run).to_json())
        notes.stages.note(run, sequence, kind)

    def snapshot(self) -> Snapshot:
        if not self._moved:
            return self._latest
        self._store.flush()
        mandates, runs = dict(self._latest.mandates), dict(self._latest.runs)
        for name, moved in self._moved.items():
            folding = self._mandates[name]
            if (state := folding.state).mandate and not self._is_strange(state):
                mandates[name] = MandateView(
                    mandate_status(state),
                    self._store,
                    folding.base,
                    folding.set_aside,
                    state.halted,
                )
                runs.update({id: self._view(folding, state.runs[id]) for id in moved})
        self._moved.clear()
        self._latest = Snapshot(
            mandates,
            dict(sorted(runs.items(), key=lambda pair: (pair[1].status.started_ms, pair[0]))),
            frozenset(digest for one in mandates.values() for digest in one.status.erased),
            self.records,
            sum(self._is_strange(folding.state) for folding in self._mandates.values()),
        )
        return self._latest

    def _is_strange(self, state: State) -> bool:
        return bool(self._trusted and state.founder) and state.founder not in self._trusted

    def _view(self, folding: _Folding, run: Run) -> RunView:
        notes = folding.runs[run.id]
        return RunView(
            status=status_of(folding.state, run),
            store=self._store,
            number=notes.number,
            base=folding.base,
            first=run.first,
            own_from=notes.own_from,
            last_ms=run.last_ms,
            loads=loads_of(run),
            in_hand=in_hand(run),
            waiting=frozenset(run.waiting),
            task_states=[TaskRows.of(generation) for generation in run.generations],
            series=series_of(run),
            stages=notes.stages,
        )


def _signer(state: State, event: Event, record: bytes) -> str:
    if event.emitter != APPROVER:
        return event.emitter
    key = SignedEvent.FromString(record).key.hex()
    return next(name for name, known in state.terms.approvers.items() if known == key)
