"""What the fold of a mandate's events knows. Only `evolve` changes it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from massloop.domain.settings import Settings
from massloop.domain.study import Study
from massloop.governance.mandate import Mandate, Service
from massloop.governance.merkle import Frontier
from massloop.state.generation import Generation
from massloop.state.queue import Queue
from massloop.state.steps import Due, OpenWork, Tokens
from massloop.state.task_state import Change
from massloop.v1.events_pb2 import STOP_REASON_COMPLETED, Attempt, Goal, RunStopped

RULES = 1
"""The version of the decision rules. A run follows the one that it started with."""


Effect = Callable[[], None]
"""The change that an event makes, once every check of it has passed."""


@dataclass
class Streak:
    """One service's failures since its last good result."""

    faults: int = 0
    outages: int = 0
    outage_since_ms: int = 0
    last_ms: int = 0
    detail: str = ""


@dataclass(eq=False)
class Run:
    state: "State" = field(repr=False)
    id: str
    goal: Goal.ValueType
    settings: Settings
    started_ms: int
    last_ms: int
    first: int
    """The sequence number of its start."""
    study: Study | None = None
    inherits: tuple[tuple[str, int], ...] = ()
    """For a fork: each run that it descends from, with the last event that it has of it."""
    switched: int = 0
    """The sequence number of its latest pause, resumption or stop."""
    sequence: int = 0
    chain: str = ""
    """A hash over its accepted events."""
    running_ms: int = 0
    idle: bool = False
    """Whether it has waited for a person since `last_ms`."""
    paused: bool = False
    cancelled: bool = False
    forbidden: bool = False
    """Whether an amendment has left its settings outside the mandate."""
    stop: RunStopped | None = None
    generations: list[Generation] = field(default_factory=list)
    serving: int = 0
    """The generation that is in service, and the parent of the next."""
    tried: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each task's sealed checks, by digest: those that passed its known-bad workspace."""
    waiting: dict[str, Change] = field(default_factory=dict)
    """Change requests with no answer, by id."""

    queued: defaultdict[Service, Queue] = field(default_factory=lambda: defaultdict(Queue))
    running: dict[str, OpenWork] = field(default_factory=dict)
    shelved: dict[str, OpenWork] = field(default_factory=dict)
    """Work that was begun and is not due any more. If it falls due again, it goes on from there."""
    decisions: dict[tuple[int, str], Due] = field(default_factory=dict)
    """By generation and task; the task is empty for a generation's own."""

    tokens: Tokens = field(default_factory=Tokens)
    reserved: int = 0
    finished: Counter[str] = field(default_factory=Counter)
    """Results, by kind of work."""
    input_by_kind: Counter[str] = field(default_factory=Counter)
    abandoned: dict[tuple[str, int, str], Tokens] = field(default_factory=dict)
    """What each abandoned attempt has been charged, in case its replica wakes."""
    late: Tokens = field(default_factory=Tokens)
    """Tokens of such attempts, which only events that were set aside tell of."""

    streaks: defaultdict[Service, Streak] = field(default_factory=lambda: defaultdict(Streak))
    fatal: str = ""
    set_aside: dict[str, str] = field(default_factory=dict)
    """Why each piece of work was given up, by its id."""
    barren: int = 0
    """Cycles in a row that found nothing to train on."""

    @property
    def tokens_spent(self) -> int:
        return self.tokens.input + self.tokens.output + self.late.input + self.late.output

    @property
    def active(self) -> bool:
        halted = self.cancelled or self.state.suspended or self.state.revocation
        return not self.paused and self.stop is None and not halted

    @property
    def completed(self) -> bool:
        return self.stop is not None and self.stop.reason == STOP_REASON_COMPLETED

    @property
    def blocked(self) -> bool:
        """Whether all that is left waits for an approver."""
        if self.running or self.decisions or not self.waiting:
            return False
        return not any(self.queued.values())

    @property
    def cycles(self) -> int:
        """How many count towards `generations`."""
        return sum(generation.outcome != "abandoned" for generation in self.generations[1:])

    @property
    def last_cycle(self) -> float:
        """The most cycles that the settings and the mandate allow."""
        return self.settings.generations or self.mandate.limits.generations or math.inf

    @property
    def mandate(self) -> Mandate:
        return self.state.terms

    def may_act(self, time_ms: int) -> bool:
        return self.active and not self.forbidden and not self.state.terms.expired_at(time_ms)

    def reserve(self, tokens: int) -> None:
        """A negative number frees them."""
        self.reserved += tokens
        self.state.reserved += tokens

    def charge(self, total: Tokens, charged: Tokens, attempt: Attempt) -> None:
        """An attempt's counts are running totals, so an event that comes twice is charged once."""
        if (more := attempt.input_tokens - charged.input) > 0:
            charged.input += more
            total.input += more
            self.state.tokens_spent += more
        if (more := attempt.output_tokens - charged.output) > 0:
            charged.output += more
            total.output += more
            self.state.tokens_spent += more

    def unassigned(self) -> Iterator[OpenWork]:
        return (waiting for queue in self.queued.values() for waiting in queue.values())

    def withdrawn(self) -> list[str]:
        """The adapters that must not be served."""
        return [
            generation.weights.adapter
            for generation in self.generations
            if (generation.trained or generation.number == 0)
            and generation.weights.adapter
            and (self.state.revocation or generation.outcome not in ("", "promoted"))
        ]


@dataclass
class State:
    """One mandate."""

    id: str
    reread: Callable[[], Iterable[bytes]] = tuple
    """This mandate's records from the first. A fork needs its parent's state at an earlier one."""
    mandate: Mandate | None = None
    founder: str = ""
    """The key that signed the grant, whoever is principal now."""
    granted_ms: int = 0
    loop_keys: set[str] = field(default_factory=set)
    """Every key that a service has had."""
    tree: Frontier = field(default_factory=Frontier)
    last_act: int = 0
    """The sequence number of the principal's latest act."""
    suspended: bool = False
    revocation: bytes = b""
    """The record that ended the mandate."""
    erased: set[str] = field(default_factory=set)
    fork_points: dict[str, Run] = field(default_factory=dict)
    """For each fork, its parent as it stood, so that folding again does not nest."""
    runs: dict[str, Run] = field(default_factory=dict)
    tokens_spent: int = 0
    reserved: int = 0
    """The sums over its runs, kept so that a decision need not visit each."""
    halted: str = ""
    """Why this release can fold no further."""

    @property
    def sequence(self) -> int:
        """How many events have been accepted."""
        return self.tree.size

    @property
    def terms(self) -> Mandate:
        assert self.mandate is not None
        return self.mandate
