"""A run's settings: all of its config but where the files are."""

from typing import Literal

from pydantic import Field

from massloop.domain.documents import Document, JsonObject
from massloop.domain.method_settings import (
    CollectionSettings,
    JudgeSettings,
    SearchSettings,
    TrainingSettings,
)
from massloop.domain.model_settings import ModelSettings, Role, Roles
from massloop.domain.study_settings import CompareSettings, MeasureSettings
from massloop.domain.workflow import TOOLS, ToolName


class EpisodeSettings(Document):
    orchestration: Literal["guided", "free"] = "guided"
    """guided: only hops that are ready can be called. free: the orchestrator chooses."""
    contracts: Literal["enforced", "advisory"] = "enforced"
    """advisory records the results of gates and sends no work back."""
    max_retries: int = Field(3, ge=0, le=20)
    """How often the work of one delegation is sent back."""
    max_turns: int = Field(200, ge=1)
    """Model calls in one episode, over all its agents."""
    max_tokens: int = Field(60_000, ge=1)
    """Output tokens in one episode, over all its agents."""
    max_reply_tokens: int = Field(4_096, ge=1)
    """Output tokens in one model call."""
    timeout_seconds: float = Field(1_800, gt=0)
    """Time for one episode, unless its task sets one. Waiting out an outage does not count."""
    max_message_chars: int = Field(8_000, ge=8)
    """The longest assignment or plain-text report."""
    max_tool_output_chars: int = Field(8_000, ge=100)
    """How much of a tool's output an agent sees."""
    workers_see_task: bool = True
    """Whether a worker's prompt has the task as well as its assignment."""
    tools: tuple[ToolName, ...] = TOOLS
    """The tools that agents may have, beside finish and delegate."""


class SandboxSettings(Document):
    """What confines the `run` tool, command checks and sealed scripts."""

    kind: Literal["auto", "bubblewrap", "landlock", "none"] = "auto"
    """auto: bubblewrap, else Landlock. none runs what a model wrote on the host, unconfined."""
    network: bool = False
    """Whether commands can reach the network."""
    python: str | None = None
    """The interpreter that is `python` inside, with its packages. By default massloop's own."""
    readable: tuple[str, ...] = ()
    """More folders that commands can read."""
    timeout_seconds: float = Field(120, gt=0)
    """Time for one command or check."""
    memory_mb: int = Field(4_096, ge=64)
    """Memory for one command."""
    processes: int = Field(128, ge=4)
    """Processes at once, for one command."""
    output_kb: int = Field(1_024, ge=1)
    """Output of one command."""
    workspace_mb: int = Field(1_024, ge=1)
    """The size of a workspace, and so of a task's inputs."""


class ExecutorSettings(Document):
    slots: int = Field(4, ge=1, le=4_096)
    """Episodes at once, per executor. Evaluators and optimizers take as many."""


class Speed(Document):
    """The speed of one GPU. With it, `check` estimates GPU hours."""

    output_tokens: float = Field(gt=0)
    """Generated tokens a second."""
    training_tokens: float = Field(gt=0)
    """Trained tokens a second."""


class Budget(Document):
    tokens: int | None = Field(None, ge=1)
    """Input and output tokens of the whole run. Work reserves all the output that it may write and
    the mean input of its kind, so a run can pass this by what its work in hand reads beyond that
    mean. What a killed process used since its last event is not charged."""
    hours: float | None = Field(None, gt=0)
    """Running time. Time spent paused or stopped does not count."""


class Limits(Document):
    failures_in_a_row: int = Field(10, ge=1)
    """Faults, empty episodes, invalid verdicts or invalid proposals that stop the run."""
    outage_seconds: float = Field(600, ge=0)
    """How long an outage is waited out before the run stops."""
    deaths: int = Field(5, ge=3)
    """How many replicas may die under one piece of work before it is skipped."""


class Settings(Document):
    name: str = Field("run", min_length=1, max_length=100)
    """A label for the run."""
    preset: Literal["paper"] | None = None
    """paper selects the published settings, with allowances of tokens and time that are ours and
    leave a reasoning model room to think. Keys that are given still win."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Every seed in the run is derived from it."""
    generations: int | None = Field(2, ge=1, le=10_000)
    """Cycles to run; generation 0 is the base model. With null the run goes on until its budget or
    its mandate stops it, or three cycles in a row find nothing to train on."""
    model: ModelSettings
    roles: Roles = Roles()
    episode: EpisodeSettings = EpisodeSettings()
    sandbox: SandboxSettings = SandboxSettings()
    executors: ExecutorSettings = ExecutorSettings()
    search: SearchSettings = SearchSettings()
    judge: JudgeSettings = JudgeSettings()
    collection: CollectionSettings = CollectionSettings()
    training: TrainingSettings = TrainingSettings()
    compare: CompareSettings = CompareSettings()
    measure: MeasureSettings = MeasureSettings()
    speed: Speed | None = None
    budget: Budget = Budget()
    limits: Limits = Limits()

    def other_model(self, role: Role) -> ModelSettings | None:
        """The model that plays `role` in place of the one being trained."""
        other: ModelSettings | None = getattr(self.roles, role)
        return other

    def makes_at_most(self, cycles: int | None) -> bool:
        return cycles is None or (self.generations is not None and self.generations <= cycles)

    def cannot_become(self, other: "Settings") -> str:
        """Why a run cannot resume with `other`, or an empty string."""
        before, after = self._fixed(), other._fixed()
        changed = ", ".join(key for key in before if before[key] != after[key])
        return changed and (
            f"a resume cannot make this change to {changed}, since results depend on it. It can "
            "change generations, budget, limits, executors, training.device, sandbox.kind, "
            "sandbox.python, and a model's url and api_key_env; for anything else, fork the run"
        )

    def _fixed(self) -> JsonObject:
        address = {"url": True, "api_key_env": True}
        return self.model_dump(
            mode="json",
            exclude={
                "generations": True,
                "budget": True,
                "limits": True,
                "executors": True,
                "model": address,
                "roles": dict.fromkeys(Roles.model_fields, address),
                "training": {"device": True},
                "sandbox": {"kind": True, "python": True},
            },
        )
