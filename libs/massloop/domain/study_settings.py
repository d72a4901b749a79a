"""The settings of `compare` and `measure`."""

from typing import Literal

from pydantic import Field

from massloop.domain.documents import Document
from massloop.domain.model_settings import ModelSettings


class Prices(Document):
    input: float = Field(ge=0)
    """Of a million input tokens."""
    output: float = Field(ge=0)
    """Of a million output tokens."""
    training_hour: float = Field(0, ge=0)
    """Of an hour's training."""


class CompareSettings(Document):
    score: Literal["checks", "judge"] = "checks"
    """The judge scores anyway if a test task has neither a sealed measure nor a contract."""
    usable: float = 1
    """The least sealed score of a usable result."""
    min_gain: float = 0
    """B is kept only if it is ahead by more than this."""
    max_time_ratio: float | None = Field(None, gt=0)
    """B is rejected if it takes more than this many times A's time."""
    max_cost_ratio: float | None = Field(None, gt=0)
    """B is rejected if it costs more than this many times what A does."""
    prices: Prices | None = None
    """Without prices, cost is in tokens."""


class MeasureSettings(Document):
    panel: tuple[ModelSettings, ...] = Field((), max_length=8)
    """Other models, which judge from outside the loop."""
    seeds: int = Field(1, ge=1, le=10)
    """Verdicts that each of them gives on one pair."""
