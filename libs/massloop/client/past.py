"""The signed events that made a run's generations, with those that a fork inherits."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from massloop.client.history import PROGRESS
from massloop.client.source import Source
from massloop.domain.settings import Settings
from massloop.errors import InputError
from massloop.governance.mandate import PRINCIPAL, Mandate
from massloop.governance.merkle import leaf_hash
from massloop.state.generation import Generation
from massloop.state.ledger import Ledger
from massloop.state.run import Run, State
from massloop.state.work import kind_of
from massloop.v1.events_pb2 import Event, SignedEvent
from massloop.v1.work_pb2 import Work


@dataclass(frozen=True)
class Fact:
    """An accepted event, with the terms and its run's settings as they then stood."""

    sequence: int
    event: Event
    record: bytes
    terms: Mandate
    settings: Settings | None
    work: Work | None
    """What it is about."""

    @property
    def type(self) -> str:
        return self.event.WhichOneof("payload") or ""

    @property
    def key(self) -> str:
        return SignedEvent.FromString(self.record).key.hex()


@dataclass(frozen=True)
class Past:
    run: Run
    facts: dict[int, Fact]
    """By sequence number: the run's own, its mandate's, and those that it inherits."""
    acts: list[Fact]
    """Every act of the principal, whichever run it is about."""
    leaves: list[bytes]

    @property
    def state(self) -> State:
        return self.run.state

    def generation(self, number: int) -> Generation:
        if not 0 <= number < len(self.run.generations):
            have = ", ".join(map(str, range(len(self.run.generations))))
            raise InputError(f"run {self.run.id} has no generation {number}; it has {have}")
        return self.run.generations[number]

    def of(self, generation: int, kind: str, task_id: str = "") -> list[Fact]:
        """A generation's events of one type: those about a task, or about the whole of it."""
        return self._index.get((generation, kind, task_id), [])

    @cached_property
    def _index(self) -> dict[tuple[int, str, str], list[Fact]]:
        index, asked = defaultdict(list), {}
        for fact in self.facts.values():
            event, payload = fact.event, getattr(fact.event, fact.type)
            task_id = fact.work.scope if fact.work else getattr(payload, "task_id", "")
            scope = (event.generation, task_id)
            if fact.type == "change_requested":
                asked[payload.change] = scope
            elif fact.type in ("change_approved", "change_rejected"):
                scope = asked[payload.change]
            index[scope[0], fact.type, scope[1]].append(fact)
        return dict(index)


def read_past(source: Source, mandate: str, run: str) -> Past | None:
    """None if the log has no such run."""
    ledger = Ledger(source.records)
    state = ledger.states[mandate] = ledger.state(mandate)
    facts, leaves = [], []
    for event, record in ledger.read(mandate):
        leaves.append(leaf_hash(record))
        handed_out = kind_of(event.work_assigned.work)
        if event.WhichOneof("payload") not in PROGRESS and handed_out != "episode":
            settings = state.runs[event.run].settings if event.run in state.runs else None
            facts.append(
                Fact(
                    state.sequence,
                    event,
                    record,
                    state.terms,
                    settings,
                    state.work.work if state.work else None,
                )
            )
    if run not in state.runs:
        return None
    last = {"": state.sequence, run: state.sequence, **dict(state.runs[run].inherits)}
    return Past(
        state.runs[run],
        {fact.sequence: fact for fact in facts if fact.sequence <= last.get(fact.event.run, 0)},
        [fact for fact in facts if fact.event.emitter == PRINCIPAL],
        leaves,
    )


def past_of(source: Source, run: str) -> Past:
    """A run by any of its names."""
    status = source.status(run)
    past = read_past(source, status.mandate, status.run)
    assert past is not None
    return past


def ancestor_of(source: Source, past: Past) -> tuple[Past, int] | None:
    """The run and generation that a mandate starts from, if it has one and this log holds it."""
    pin = past.run.mandate.ancestor
    found = read_past(source, pin.mandate, pin.run) if pin else None
    if pin is None or found is None or not 0 <= pin.generation < len(found.run.generations):
        return None
    made = found.run.generations[pin.generation].weights.adapter
    return (found, pin.generation) if made == pin.adapter else None


def erasures(source: Source) -> set[str]:
    """Mandates share the store, so what one has erased is gone for all."""
    return {digest for mandate in source.mandates() for digest in mandate.erased}
