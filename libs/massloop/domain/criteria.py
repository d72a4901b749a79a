"""What the judge weighs. The optimizer is told the same."""

from massloop.domain.settings import Settings

_PAPER = (
    "coverage of the deliverables, rigour, reproducibility, presentation, engineering and fit to "
    "the task"
)


def built_in_criteria(settings: Settings) -> str:
    """For a task on files, where `judge.rubric` is not set."""
    return _PAPER if settings.preset == "paper" else f"correctness first, then {_PAPER}"
