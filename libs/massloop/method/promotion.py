"""The gate before promotion: the holdout measures, set beside the loop's own opinion."""

import math
from collections.abc import Iterator

from massloop.method.consent import consent
from massloop.method.steps import Step
from massloop.state.consent import MAX_MEASURES, holdout_pairs, measure_shifts
from massloop.state.generation import Generation
from massloop.state.run import Run
from massloop.state.work import work_id
from massloop.v1.events_pb2 import GenerationPromoted
from massloop.v1.governance_pb2 import (
    ChangeRequested,
    DivergenceDetected,
    MeasureShift,
    PromotionEvidence,
)
from massloop.v1.work_pb2 import TRIAL_RESULT_LOST, TRIAL_RESULT_WON

_ONE_IN = 20
"""A fall is more than noise when a one-sided sign test gives it a chance of at most 1 in this."""


def promote(run: Run, generation: Generation, dataset: str) -> Iterator[Step]:
    evidence = weigh(run.generations[generation.parent_number], generation)
    if diverges(evidence) and not generation.diverged:
        yield DivergenceDetected(evidence=evidence)
        return
    adapter = generation.weights.adapter
    request = ChangeRequested(
        origin=work_id(generation.number, "", "training"),
        before=generation.parent.adapter,
        subject=adapter,
        aspects=["divergence", "weights"] if generation.diverged else ["weights"],
        summary=f"promote generation {generation.number} over {generation.parent_number}",
        evidence=evidence,
    )
    if change := (yield from consent(run, generation.changes, request)):
        yield GenerationPromoted(adapter=adapter, dataset=dataset, change=change.request.change)


def weigh(parent: Generation, candidate: Generation) -> PromotionEvidence:
    opinions = [task.opinion for _, task in holdout_pairs(parent, candidate)]
    # An event has room for only so many, so those that can hold up a promotion come first.
    shifts = sorted(
        measure_shifts(parent, candidate).values(),
        key=lambda s: (not _has_fallen(s), not s.unscored, s.after - s.before),
    )
    return PromotionEvidence(
        measures=shifts[:MAX_MEASURES],
        wins=opinions.count(TRIAL_RESULT_WON),
        losses=opinions.count(TRIAL_RESULT_LOST),
    )


def diverges(evidence: PromotionEvidence) -> bool:
    return evidence.wins > evidence.losses and any(map(_has_fallen, evidence.measures))


def _has_fallen(shift: MeasureShift) -> bool:
    moved = shift.rose + shift.fell
    return _ONE_IN * sum(math.comb(moved, rose) for rose in range(shift.rose + 1)) <= 1 << moved
