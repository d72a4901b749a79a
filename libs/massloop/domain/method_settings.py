"""The settings of the method's steps: search, judging, collection and training."""

from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from massloop.domain.documents import Document
from massloop.domain.workflow import MAX_AGENTS

Block = Literal["summarise", "reflect", "debate", "aggregate", "execute"]
BLOCKS: tuple[Block, ...] = get_args(Block)
MAX_ROUND_EPISODES = 2_000


class StagedSettings(Document):
    score: Literal["judge", "checks"] = "judge"
    """judge: the win share over the first predictor. checks: the share of task checks met."""
    tasks: int = Field(16, ge=1, le=200)
    """The most training tasks that a workflow is scored on."""
    blocks: tuple[Block, ...] = BLOCKS
    """The blocks to try. execute is left out if agents do not have the run tool."""
    rounds: int = Field(10, ge=0, le=50)
    """Prompts tried for the predictor, for each block, and for the whole workflow."""
    instructions: int = Field(10, ge=0, le=50)
    """How many of those rounds may have a new instruction."""
    exemplars: int = Field(3, ge=0, le=10)
    """The most exemplars for one agent."""
    temperature: float = Field(0.05, gt=0)
    """Of the softmax that turns influences into each block's chance of being kept."""
    topologies: int = Field(10, ge=0, le=50)
    """Teams sampled from the blocks."""
    repeats: int = Field(3, ge=1, le=20)
    """Episodes of each task that score a sampled team, and a prompt of the winner."""


class SearchSettings(Document):
    strategy: str = Field("pooled", pattern=r"^[a-z][a-z0-9_-]{0,39}$")
    """pooled, staged, incumbent (the paper's Algorithm 1), or one that is installed."""
    iterations: int = Field(3, ge=0, le=200)
    """Proposals for each task in each cycle, after its first workflow. Invalid ones count. A staged
    search does not use it."""
    width: int = Field(1, ge=1, le=16)
    """Proposals side by side in one round of a pooled or staged search."""
    opponents: int = Field(5, ge=1, le=8)
    """How many earlier episodes a pooled search judges each new one against."""
    staged: StagedSettings = StagedSettings()
    start: Literal["incumbent", "first"] = "incumbent"
    """What a later cycle starts from: the last cycle's incumbent, or the first workflow."""
    proposals: Literal["edits", "whole"] = "edits"
    """Whether the optimizer writes typed edits of the incumbent, or a whole workflow."""
    max_agents: int = Field(10, ge=1, le=MAX_AGENTS)
    """The largest team, first workflows included."""
    max_tokens: int = Field(4_096, ge=32)
    """Output tokens for one proposal."""

    @model_validator(mode="after")
    def _rounds_stay_small(self) -> Self:
        """A round is planned whole, on the event loop, whenever one of its proposals lands."""
        staged = self.staged
        repeated = max(staged.topologies + 1, self.width) * staged.repeats
        episodes = staged.tasks * max(repeated, self.width * len(staged.blocks))
        if self.strategy == "staged" and episodes > MAX_ROUND_EPISODES:
            raise ValueError(
                f"one round could have {episodes:,} episodes, and the limit is "
                f"{MAX_ROUND_EPISODES:,}; lower width, or staged.tasks, topologies or repeats"
            )
        return self


class JudgeSettings(Document):
    facts_first: bool = True
    """Whether an episode that meets more of the task's contract wins with no call to the judge."""
    both_orders: bool = True
    """Judge A-B and B-A, with token probabilities where the server gives them."""
    max_tokens: int = Field(1_024, ge=16)
    """Output tokens for one answer."""
    max_opens: int = Field(8, ge=0, le=100)
    """Files that it may ask to see, when the workspaces do not fit its context."""
    tests: int = Field(2, ge=0, le=32)
    """Pairs with a known answer, for each task in each cycle."""


class CollectionSettings(Document):
    episodes: int = Field(6, ge=1, le=256)
    """Episodes of each task's incumbent."""
    keep: int = Field(4, ge=1)
    """How many of the best are trained on."""
    validation: int = Field(1, ge=0)
    """How many of the next best validate."""
    reuse: bool = True
    """Whether the incumbent's episodes from search count, but for one that won it its place."""
    ranking: Literal["adaptive", "ring"] = "adaptive"
    """adaptive chooses each round's pairs near the cut. ring is the paper's tournament."""
    verdicts: int | None = Field(None, ge=1, le=2_048)
    """The most verdicts for one adaptive ranking. By default 1.5 for each episode in it."""
    opponents: int = Field(6, ge=2, le=16, multiple_of=2)
    """How many others each episode meets in the ring."""
    against_bare: Literal["win", "not_lose", "better", "skip"] = "win"
    """What the incumbent must do against a bare episode, for its task to be collected.

    `better` is `not_lose`, but a task whose incumbent loses is collected bare.
    """

    @model_validator(mode="after")
    def _keeps_what_it_has(self) -> Self:
        if self.keep > self.episodes:
            raise ValueError(f"keep ({self.keep}) is more than episodes ({self.episodes})")
        return self


class TrainingSettings(Document):
    enabled: bool = True
    """false gives a search-only run."""
    rank: int = Field(16, ge=1, le=512)
    """The rank that each cycle adds to the adapter."""
    max_rank: int = Field(512, ge=1, le=512)
    """The model server's limit. An adapter that would pass it is first merged into a new base."""
    alpha: float = Field(32, gt=0)
    """LoRA's alpha."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """LoRA's dropout."""
    learning_rate: float = Field(1e-4, gt=0)
    """The peak learning rate."""
    betas: tuple[float, float] = (0.9, 0.95)
    """AdamW's."""
    warmup_steps: int = Field(5, ge=0)
    """Steps before the peak."""
    final_rate: float = Field(0.1, ge=0, le=1)
    """The share of the learning rate that the cosine ends at."""
    steps: int = Field(200, ge=1)
    """Optimiser steps in each cycle."""
    windows_per_step: int = Field(3, ge=1)
    """Windows in one step."""
    window_tokens: int = Field(8_192, ge=64)
    """The longest window that a conversation is cut into."""
    overlap_tokens: int = Field(1_024, ge=0)
    """The most masked context that a window repeats from the one before."""
    orchestrator_share: float = Field(1 / 3, ge=0, le=1)
    """How often the window drawn for a task is the orchestrator's."""
    save_every: int = Field(50, ge=1)
    """Steps between checkpoints."""
    validate_every: int = Field(50, ge=1)
    """Steps between validations."""
    train_on_recalled: bool = False
    """Whether attempts that failed their gate carry loss."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train."""

    @model_validator(mode="after")
    def _windows_advance(self) -> Self:
        if self.overlap_tokens >= self.window_tokens:
            raise ValueError("overlap_tokens must be less than window_tokens")
        if self.rank > self.max_rank:
            raise ValueError(f"rank ({self.rank}) is more than max_rank ({self.max_rank})")
        return self
