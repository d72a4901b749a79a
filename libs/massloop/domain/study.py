"""A study: a run that only measures. It has its own state, which no loop's decider can reach."""

from typing import Literal

from pydantic import Field

from massloop.domain.documents import Digest, Document

MAX_ARMS = 16


class Arm(Document):
    """One way to do a task. With nothing set, the base model does it bare."""

    name: str = Field(min_length=1, max_length=200)
    single: bool = False
    """One agent, which cannot delegate."""
    workflow: Digest | None = None
    adapter: Digest | None = None
    run: str = ""
    generation: int = Field(0, ge=0, lt=2**32)
    """Where its weights or its workflow came from."""


class Study(Document):
    """Each arm does each test task `repeats` times. The first arm is the baseline."""

    format: Literal[1] = 1
    subject: str = ""
    """The run that is measured; empty in a comparison."""
    arms: tuple[Arm, ...] = Field(min_length=1, max_length=MAX_ARMS)
    repeats: int = Field(ge=1, le=100)
    judged: bool = False
    """Whether each arm's episodes meet the baseline's before the panel."""
