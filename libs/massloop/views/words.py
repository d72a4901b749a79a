"""A run's result and its promotions in words, for the command, the console and the report."""

import math

from massloop.views.documents import GenerationStatus, HoldoutStatus, Result

_VERDICTS = {"better": "better", "worse": "worse", "same": "no clear change"}
_BASES = {"answers": "answers or tests", "contract": "the contract", "judge": "the judge"}


def result_line(result: Result) -> str:
    if result.verdict == "unknown":
        return f"Result: unknown, as {result.detail}."
    if result.low == result.high == 0:
        return (
            f"Result: no change, as generation 0 is in service. On "
            f"{_tasks(result.tasks, 'test task')}, {result.measure} is {result.before:.3g}."
        )
    return (
        f"Result: {_VERDICTS[result.verdict]}. On {_tasks(result.tasks, 'test task')}, "
        f"{result.measure} went from {result.before:.3g} to {result.after:.3g} "
        f"(a gain of {result.low:+.2g} to {result.high:+.2g})."
    )


def money(dollars: float) -> str:
    """To the cent, or to two figures where that would say too little."""
    places = max(1 - math.floor(math.log10(dollars)), 2) if dollars > 0 else 2
    return f"${dollars:,.{places}f}"


def promotion_line(generation: GenerationStatus) -> str:
    """For one that has holdout scores."""
    scores = "; ".join(map(_score, generation.holdout[:3]))
    return f"Generation {generation.number} against {generation.parent}: {scores}."


def _score(score: HoldoutStatus) -> str:
    name = f"{score.measure} " if score.basis == "answers" else ""
    return (
        f"{name}from {score.before:.3g} to {score.after:.3g} on {_tasks(score.tasks, 'task')}, "
        f"by {_BASES[score.basis]}"
    )


def _tasks(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
