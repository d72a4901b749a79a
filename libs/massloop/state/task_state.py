"""One task's way through one cycle."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from google.protobuf.message import Message

from massloop.domain.method_settings import CollectionSettings
from massloop.governance.mandate import GrantedTask
from massloop.v1.events_pb2 import IncumbentChosen, SearchClosed
from massloop.v1.governance_pb2 import ChangeRequested
from massloop.v1.results_pb2 import (
    OUTCOME_COMPLETED,
    OUTCOME_SET_ASIDE,
    EpisodeFinished,
    EpisodeInspected,
)
from massloop.v1.work_pb2 import TRIAL_RESULT_UNSPECIFIED, Chosen, Feedback, TrialResult

SHARED = "@all"
"""The id of the track of a search that all training tasks share. No task can have it."""


class Rollout(NamedTuple):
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
class TaskState:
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
    awaited: set[str] = field(default_factory=set)
    """The work of its barrier that has no result yet."""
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
    measured: Rollout | None = None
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
