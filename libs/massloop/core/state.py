"""What the fold of a mandate's events knows. Only `evolve` changes it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from google.protobuf.message import Message

from massloop.core.judge_record import JudgeRecord
from massloop.core.mandate import GrantedTask, Mandate, Service
from massloop.core.merkle import Frontier
from massloop.core.settings import CollectionSettings, SearchSettings, Settings
from massloop.core.study import Study
from massloop.v1.events_pb2 import (
    STOP_REASON_COMPLETED,
    CycleAbandoned,
    GenerationPromoted,
    Goal,
    IncumbentChosen,
    RunStopped,
    SearchClosed,
)
from massloop.v1.governance_pb2 import ChangeRequested, DivergenceDetected, StandingGrantUsed
from massloop.v1.results_pb2 import (
    OUTCOME_COMPLETED,
    OUTCOME_SET_ASIDE,
    AdapterTrained,
    DatasetBuilt,
    EpisodeFinished,
    EpisodeInspected,
    TrainingProgressed,
)
from massloop.v1.work_pb2 import (
    TRIAL_RESULT_UNSPECIFIED,
    Chosen,
    Feedback,
    TrialResult,
    Weights,
    Work,
)

RULES = 1
"""The version of the decision rules. A run follows the one that it started with."""
SUSPECT_DEATHS = 2
SHARED = "@all"
"""The id of the track of a search that all training tasks share. No task can have it."""


class Wait:
    """A step that only a person can take."""


WAIT = Wait()
Decision = (
    IncumbentChosen
    | SearchClosed
    | GenerationPromoted
    | CycleAbandoned
    | RunStopped
    | ChangeRequested
    | StandingGrantUsed
    | DivergenceDetected
)
Step = Work | Decision | Wait
Effect = Callable[[], None]
"""The change that an event makes, once every check of it has passed."""

SERVICE_FOR: dict[str, Service] = {
    "episode": "executor",
    "verdict": "evaluator",
    "proposal": "optimizer",
    "selection": "selector",
    "dataset": "trainer",
    "training": "trainer",
    "inspection": "authority",
    "review": "authority",
    "trial": "authority",
}


def kind_of(work: Work) -> str:
    return work.WhichOneof("kind") or ""


@dataclass(frozen=True)
class Played:
    """A finished episode, with the authority's word on it where one was needed."""

    id: str
    episode: EpisodeFinished
    inspection: EpisodeInspected | None

    @property
    def disqualified(self) -> bool:
        return self.inspection is not None and self.inspection.disqualified

    @property
    def set_aside(self) -> bool:
        return self.episode.outcome == OUTCOME_SET_ASIDE

    @property
    def fit(self) -> bool:
        """Whether it may be learnt from."""
        episode = self.episode
        met = episode.checks_passed == episode.checks_total
        return episode.outcome == OUTCOME_COMPLETED and met and not self.disqualified


@dataclass
class Change:
    request: ChangeRequested
    generation: int
    approved: bool | None = None
    reason: str = ""


@dataclass
class Track:
    """One task in one generation, or the search that its training tasks share."""

    id: str
    task: GrantedTask
    """For a shared search, the first of its tasks."""
    place: int = 0
    first_workflow: str = ""
    lessons: tuple[Feedback, ...] = ()
    """From earlier generations. Once the track is done, what it passes on to the next."""
    results: dict[str, Message] = field(default_factory=dict)
    """By work id. Emptied once the track is done."""
    history: list[Feedback] = field(default_factory=list)
    rounds: int = 0
    notes: str = ""
    reusable: tuple[str, ...] = ()
    """As in the latest Round."""
    stages: dict[str, float] = field(default_factory=dict)
    """The incumbent's score after each stage of the search."""
    incumbent: IncumbentChosen = field(default_factory=IncumbentChosen)
    search: SearchClosed | None = None
    chosen: Chosen | None = None
    changes: dict[str, Change] = field(default_factory=dict)
    """By the work that proposed them."""
    collection: CollectionSettings | None = None
    """In a fork: the parent's, under which this task's ranking had begun."""
    measured: Played | None = None
    """The one episode of a task that is only measured."""
    opinion: TrialResult.ValueType = TRIAL_RESULT_UNSPECIFIED
    """How the loop rates that episode against the parent's, for a holdout task."""
    done: bool = False

    @property
    def scores(self) -> Mapping[str, float]:
        played = self.measured
        return (
            played.inspection.measures
            if played and played.inspection and not played.disqualified
            else {}
        )


@dataclass
class Generation:
    """A generation, and the cycle that makes it from its parent's weights."""

    number: int
    parent_number: int
    parent: Weights
    tasks: tuple[GrantedTask, ...] = ()
    """As granted when its cycle began."""
    tracks: dict[str, Track] = field(default_factory=dict)
    unfinished: Counter[str] = field(default_factory=Counter)
    """How many tracks of each split are not done."""
    search: SearchSettings | None = None
    """In a fork: the parent's, under which this cycle's search had begun."""
    within_limits: bool = True
    """False in a fork that allows fewer agents or tools than its workflows were admitted under."""
    judge: JudgeRecord = field(default_factory=JudgeRecord)
    heeds_judge: bool = True
    """False if the judge was at chance in the last cycle that showed either way."""
    episodes_chosen: int = 0
    dataset: DatasetBuilt | None = None
    progress: TrainingProgressed | None = None
    trained: AdapterTrained | None = None
    changes: dict[str, Change] = field(default_factory=dict)
    diverged: bool = False
    fate: Literal["", "promoted", "rejected", "rolled_back", "abandoned"] = ""
    """Empty while it is being made."""

    @property
    def weights(self) -> Weights:
        """Its own weights; its parent's until it has been trained."""
        if self.trained is None:
            return self.parent
        return Weights(generation=self.number, adapter=self.trained.adapter)


@dataclass
class Tokens:
    input: int = 0
    output: int = 0


@dataclass
class OpenWork:
    """Work that is due and has no result yet."""

    work: Work
    generation: int
    cause: int
    """The sequence number of the event that made it due, or of its latest assignment."""
    attempt: int = 0
    replica: str = ""
    reserved: int = 0
    step: int = 0
    charged: Tokens = field(default_factory=Tokens)
    resume_from: str = ""
    deaths: int = 0
    """How many replicas have died under it since it last made progress."""

    @property
    def suspect(self) -> bool:
        """Two suspects never share a replica, so that only the guilty one goes on dying."""
        return self.deaths >= SUSPECT_DEATHS

    @property
    def track(self) -> str:
        """The id of its track, for work that has one."""
        return self.work.id.split("/")[1]

    @property
    def service(self) -> Service:
        return SERVICE_FOR[kind_of(self.work)]


@dataclass(frozen=True)
class Due:
    """A decision for the controller to record."""

    decision: Decision
    generation: int
    cause: int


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
    stop: RunStopped | None = None
    generations: list[Generation] = field(default_factory=list)
    serving: int = 0
    """The generation that is in service, and the parent of the next."""
    tried: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each task's sealed checks, by digest: those that passed its known-bad workspace."""
    waiting: dict[str, Change] = field(default_factory=dict)
    """Change requests with no answer, by id."""

    queued: defaultdict[Service, dict[str, OpenWork]] = field(
        default_factory=lambda: defaultdict(dict)
    )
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
    abandoned: dict[tuple[str, int], Tokens] = field(default_factory=dict)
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
        busy = self.running or self.decisions or any(self.queued.values())
        return bool(self.waiting) and not busy

    @property
    def cycles(self) -> int:
        """How many count towards `generations`."""
        return sum(generation.fate != "abandoned" for generation in self.generations[1:])

    @property
    def last_cycle(self) -> float:
        """The most cycles that the settings and the mandate allow."""
        return self.settings.generations or self.mandate.limits.generations or math.inf

    @property
    def mandate(self) -> Mandate:
        return self.state.terms

    def may_act(self, time_ms: int) -> bool:
        mandate = self.mandate
        return (
            self.active and not mandate.expired_at(time_ms) and not mandate.forbids(self.settings)
        )

    def unassigned(self) -> Iterator[OpenWork]:
        return (waiting for queue in self.queued.values() for waiting in queue.values())

    def withdrawn(self) -> list[str]:
        """The adapters that must not be served."""
        return [
            generation.weights.adapter
            for generation in self.generations
            if (generation.trained or generation.number == 0)
            and generation.weights.adapter
            and (self.state.revocation or generation.fate not in ("", "promoted"))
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

    @property
    def tokens_spent(self) -> int:
        return sum(run.tokens_spent for run in self.runs.values())
