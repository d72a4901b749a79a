"""The gate before promotion: the holdout measures, set beside the loop's own opinion."""

import math
from collections import defaultdict
from collections.abc import Iterator

from massloop.governance.changes import consent
from massloop.method.task_cycle import work_id
from massloop.state.generation import Generation
from massloop.state.run import Run
from massloop.state.steps import Step
from massloop.v1.events_pb2 import GenerationPromoted
from massloop.v1.governance_pb2 import (
    ChangeRequested,
    DivergenceDetected,
    MeasureShift,
    PromotionEvidence,
)
from massloop.v1.work_pb2 import TRIAL_RESULT_LOST, TRIAL_RESULT_WON

MAX_MEASURES = 100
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
    """Each holdout task that both were measured on, as granted then, is one pair."""
    evidence = PromotionEvidence()
    pairs: defaultdict[str, list[tuple[float, float | None]]] = defaultdict(list)
    for name, track in candidate.task_states.items():
        earlier = parent.task_states.get(name)
        if track.task.split != "holdout" or earlier is None or earlier.task != track.task:
            continue
        evidence.wins += track.opinion == TRIAL_RESULT_WON
        evidence.losses += track.opinion == TRIAL_RESULT_LOST
        for measure, before in earlier.scores.items():
            pairs[measure].append((before, track.scores.get(measure)))
    shifts = [_shift(name, pairs[name]) for name in sorted(pairs)]
    # An event has room for only so many, so those that can hold up a promotion come first.
    shifts.sort(key=lambda s: (not _has_fallen(s), not s.unscored, s.after - s.before))
    evidence.measures.extend(shifts[:MAX_MEASURES])
    return evidence


def _shift(name: str, pairs: list[tuple[float, float | None]]) -> MeasureShift:
    both = [(before, after) for before, after in pairs if after is not None]
    unscored = len(pairs) - len(both)
    return MeasureShift(
        name=name,
        tasks=len(pairs),
        before=round(math.fsum(before / len(both) for before, _ in both), 6),
        after=round(math.fsum(after / len(both) for _, after in both), 6),
        rose=sum(after > before for before, after in both),
        fell=sum(after < before for before, after in both) + unscored,
        unscored=unscored,
    )


def diverges(evidence: PromotionEvidence) -> bool:
    return evidence.wins > evidence.losses and any(map(_has_fallen, evidence.measures))


def _has_fallen(shift: MeasureShift) -> bool:
    moved = shift.rose + shift.fell
    return _ONE_IN * sum(math.comb(moved, rose) for rose in range(shift.rose + 1)) <= 1 << moved
