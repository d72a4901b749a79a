"""A generation in the state."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from massloop.domain.settings import SearchSettings
from massloop.domain.workload import Activity
from massloop.governance.mandate import GrantedTask
from massloop.state.judge_record import JudgeRecord
from massloop.state.packing import Packed, unpack
from massloop.state.result_counts import ResultCount, Stage
from massloop.state.task_state import SHARED, Change, TaskState
from massloop.v1.governance_pb2 import HoldoutScore
from massloop.v1.results_pb2 import AdapterTrained, DatasetBuilt, LabelsReleased, TrainingProgressed
from massloop.v1.work_pb2 import Panel, Weights


@dataclass
class Generation:
    """A generation, and the cycle that makes it from its parent's weights."""

    number: int
    parent_number: int
    parent: Weights
    tasks: tuple[GrantedTask, ...] = ()
    """As granted when its cycle began."""
    held: dict[str, TaskState] = field(default_factory=dict)
    packed: Packed | None = None
    """In place of `held`, once no cycle needs its tasks."""
    unfinished: Counter[str] = field(default_factory=Counter)
    """How many tasks of each split are not done."""
    search: SearchSettings | None = None
    """In a fork: the parent's, under which this cycle's search had begun."""
    within_limits: bool = True
    """False in a fork that allows fewer agents or tools than its workflows were admitted under."""
    comparable: bool = True
    """False in a fork whose episodes run otherwise than those that measured it."""
    outdated: frozenset[str] = frozenset()
    """In such a fork: the splits whose scores are still the parent's."""
    judge: JudgeRecord = field(default_factory=JudgeRecord)
    """Once a panel has been tested, that of its best way."""
    ways: dict[str, JudgeRecord] = field(default_factory=dict)
    panel: Panel | None = None
    rates: bool = False
    length_bias: float = 0
    """These three are as in its JudgeTested."""
    heeds_judge: bool = True
    """False if the judge did not pass this cycle's test, or else the last that it was given."""
    tests_judge: bool = False
    """Whether that test has yet to end."""
    carries: bool = False
    """Whether its tasks start from the parent's workflows and lessons."""
    measuring: bool = False
    """Whether the measurement of its weights has been opened."""
    counts: dict[Stage, ResultCount] = field(default_factory=dict)
    improvements: int = 0
    """How often a search replaced its best workflow so far."""
    labels: LabelsReleased | None = None
    """Until it is packed."""
    expected: dict[str, int] = field(default_factory=dict)
    """As in its CycleOpened."""
    done: Counter[Activity] = field(default_factory=Counter)
    cut_short: bool = False
    """Whether its searches were closed to leave the rest of the budget for measuring."""
    episodes_chosen: int = 0
    rows_dropped: int = 0
    """Collected rows that were too unsure to train on."""
    dataset: DatasetBuilt | None = None
    progress: TrainingProgressed | None = None
    trained: AdapterTrained | None = None
    changes: dict[str, Change] = field(default_factory=dict)
    diverged: bool = False
    scores: tuple[HoldoutScore, ...] = ()
    """On which it was promoted or rejected."""
    rejection: str = ""
    """What measured worse, if that is why it was rejected."""
    behind: dict[str, float] = field(default_factory=dict)
    """By holdout measure: how far it is below the best generation that it descends from."""
    outcome: Literal["", "promoted", "rejected", "rolled_back", "abandoned"] = ""
    """Empty while it is being made."""

    @property
    def task_states(self) -> Mapping[str, TaskState]:
        """By id. Those of an old generation are unpacked anew each time."""
        return unpack(self.packed.tasks) if self.packed else self.held

    @property
    def live(self) -> bool:
        """Whether work may still be done for it. Test tasks go on after its promotion."""
        return self.outcome in ("", "promoted")

    def open_task(self, name: str) -> TaskState | None:
        task = self.held.get(name)
        return task if task and not task.done and self.outcome in ("", "promoted") else None

    @property
    def shared_workflow(self) -> str:
        """What a search for all tasks found, while its tasks are not packed."""
        shared = self.held.get(SHARED)
        return shared.search.workflow if shared and shared.search else ""

    @property
    def weights(self) -> Weights:
        """Its own weights; its parent's until it has been trained."""
        if self.trained is None:
            return self.parent
        return Weights(generation=self.number, adapter=self.trained.adapter)
