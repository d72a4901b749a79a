"""What the judge weighs. The optimizer is told the same."""

from massloop.domain.settings import Settings
from massloop.domain.task import Task

MAX_CRITERIA = 8
_PAPER = (
    "coverage of the deliverables, rigour, reproducibility, presentation, engineering and fit to "
    "the task"
)


def built_in_criteria(settings: Settings) -> str:
    """For a task on files, where `judge.rubric` is not set."""
    return _PAPER if settings.preset == "paper" else f"correctness first, then {_PAPER}"


def single_criteria(rubric: str | None, task: Task) -> list[str]:
    """To check one at a time: a rubric's lines, or the rubric whole if it has too many."""
    if rubric:
        lines = [line.strip().removeprefix("- ") for line in rubric.splitlines() if line.strip()]
        return lines if len(lines) <= MAX_CRITERIA else [rubric]
    if task.text and task.text.choices:
        return ["It is correct."]
    return ["It is correct.", "It does all that the task asks, in the form that it asks."]
