"""`tasks:` as a mapping, which says how the rows of any list become text tasks."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from massloop.domain.documents import AS_KEYS, AS_TEXT, BY_SHAPE, Document
from massloop.domain.scorers.registry import Match
from massloop.domain.task import MAX_TASKS, Split, TextInput

MAX_CHOICES = 500
MAX_LABEL_CHARS = 100
DEFAULT_SAMPLE: dict[Split, int] = {"train": 200, "holdout": 100, "test": 200}

Filled = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class SplitFiles(Document):
    train: Filled
    """The rows to search and train on."""
    holdout: Filled | None = None
    """The rows that decide a promotion. By default drawn from train's."""
    test: Filled | None = None
    """The rows that only measure. By default drawn from train's."""


class SampleSizes(Document):
    """The most rows to use in each split."""

    train: int = Field(DEFAULT_SAMPLE["train"], ge=1)
    """Rows to search and train on."""
    holdout: int = Field(DEFAULT_SAMPLE["holdout"], ge=0)
    """Rows that decide a promotion."""
    test: int = Field(DEFAULT_SAMPLE["test"], ge=0)
    """Rows that only measure."""

    @model_validator(mode="after")
    def _fits_a_run(self) -> Self:
        if (total := self.train + self.holdout + self.test) > MAX_TASKS:
            raise ValueError(
                f"train, holdout and test come to {total:,}, and a run has at most "
                f"{MAX_TASKS:,} tasks; use fewer"
            )
        return self


class TaskMapping(Document):
    source: Annotated[Annotated[Filled, AS_TEXT] | Annotated[SplitFiles, AS_KEYS], BY_SHAPE] = (
        Field(alias="from")
    )
    """A file, a file for each split, or a Hugging Face data set."""
    instruction: Filled | None = None
    """What to do, for all rows alike."""
    input: Filled | None = None
    """A column, or a template of columns such as "{subject}: {body}". By default a chat's."""
    answer: Filled | None = None
    """The column that holds the right reply. For a chat, by default its last reply."""
    match: Match = "auto"
    """How a reply is compared with the answer."""
    choices: tuple[Annotated[Filled, Field(max_length=MAX_LABEL_CHARS)], ...] = Field(
        (), max_length=MAX_CHOICES
    )
    """The replies that are allowed. Rows with any other answer are left out."""
    choice_marker: Annotated[Filled, Field(pattern=r"^\S+$")] | None = None
    """For multiple choice: each line of an input that starts with this and a space, such as `-`,
    holds one of that row's own choices."""
    sample: SampleSizes = SampleSizes()
    id: Filled | None = None
    """The column that names a row. By default one such as `id` or `Ticket ID`."""
    sheet: Filled | None = None
    """The sheet of a spreadsheet. By default the one that has the columns."""
    subset: Filled | None = None
    """The subset of a Hugging Face data set that has several."""

    @model_validator(mode="after")
    def _has_one_kind_of_choices(self) -> Self:
        if self.choices and self.choice_marker:
            raise ValueError("give choices for all rows or a choice_marker for each, not both")
        return self

    @property
    def sources(self) -> dict[Split | None, str]:
        """By the split that each is given for. None is for a list that has all of them."""
        if isinstance(self.source, str):
            return {None: self.source}
        return {s: name for s in DEFAULT_SAMPLE if (name := getattr(self.source, s))}


def marking_problem(text: TextInput) -> str:
    """Why an input that is to list its own choices cannot be used, or an empty string."""
    if not text.marker or 2 <= len(text.choices) <= MAX_CHOICES:
        return ""
    return (
        f"the input has {len(text.choices)} choices, and needs 2 to {MAX_CHOICES}, each on a line "
        f'that starts with "{text.marker} "'
    )
