"""A user's function that scores an answer: how a config names it, and how it is sealed."""

from typing import Literal

from pydantic import Field, field_validator

from massloop.domain.documents import Digest, Document
from massloop.domain.tools import function_name

SCORE_MEASURE = "score"
SCORE_SECONDS = 60
SCORE_FAILED = "the score function failed"
"""How the message of such a failure begins. A run that it stopped may take a mended function."""


class ScoreSettings(Document):
    """A Python function that scores each answer from 0 to 1, in place of `match`."""

    python: str
    """MODULE:FUNCTION, as in metrics:f1 for the function f1 in metrics.py."""
    folder: str = Field(".", min_length=1)
    """Where the module is. By default beside the config."""
    files: tuple[str, ...] = ()
    """Files or folders there that the function reads. Modules that it imports need no listing."""
    timeout_seconds: float = Field(SCORE_SECONDS, gt=0, le=86_400)
    """Time for one call."""

    @field_validator("python")
    @classmethod
    def _names_a_function(cls, python: str) -> str:
        return function_name(python, "metrics:f1")


class ScoreFunction(Document):
    """Kept in the sealed store, as is the tree that it names."""

    format: Literal[1] = 1
    python: str
    source: Digest
    """Its modules and files."""
