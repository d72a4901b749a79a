"""The gate: a candidate goes into service only if it measures no worse than what is there.

There is no allowance for noise, so the score to be matched never falls, and small steps down cannot
add up. `benchmarks.promotion` shows what that costs.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from massloop.method.consent import consent
from massloop.method.judging.contest import SHARE
from massloop.method.steps import Step
from massloop.state.consent import MAX_MEASURES
from massloop.state.generation import Generation
from massloop.state.measured import Pair, mean_score, measure_shifts, promotion_pairs
from massloop.state.run import Run
from massloop.state.task_state import Rollout
from massloop.state.work import work_id
from massloop.v1.events_pb2 import GenerationPromoted, GenerationRejected
from massloop.v1.governance_pb2 import (
    BASIS_ANSWERS,
    BASIS_CONTRACT,
    BASIS_JUDGE,
    Basis,
    ChangeRequested,
    DivergenceDetected,
    HoldoutScore,
    MeasureShift,
    PromotionEvidence,
)
from massloop.v1.results_pb2 import OUTCOME_EMPTY
from massloop.v1.work_pb2 import TRIAL_RESULT_LOST, TRIAL_RESULT_WON

_ONE_IN = 20
"""A fall is more than noise when a one-sided sign test gives it a chance of at most 1 in this."""
MAX_FORGOTTEN = 0.05
"""The share of plain questions that new weights may answer worse than the base model."""
_COLLAPSE_TASKS, _COLLAPSE_SHARE, _COLLAPSE_SLACK = 20, 0.75, 0.15


def promote(run: Run, generation: Generation) -> Iterator[Step]:
    parent = run.generations[generation.parent_number]
    pairs = promotion_pairs(parent, generation)
    scores = holdout_scores(pairs, generation.judge.standing == "better_than_chance")
    falls = [score for score in scores if score.after < score.before]
    origin, problems = work_id(generation.number, "", "training"), list(map(_in_words, falls))
    if generation.trained:
        evidence = _evidence(parent, generation, pairs)
        if _diverges(evidence) and not generation.diverged:
            yield DivergenceDetected(evidence=evidence)
            return
        # A principal who names a tolerance has left what lies beyond it to the approvers.
        problems = problems if run.mandate.standing.max_drop is None else []
        problems += filter(None, [_forgotten(parent, generation), _collapsed(pairs)])
    asked = generation.changes.get(origin)
    if problems and not (asked and asked.approved):
        # Its test tasks are finished first, so that what is known of it does not depend on timing.
        if not generation.unfinished["test"]:
            yield GenerationRejected(scores=scores, detail="; ".join(problems[:3]))
        return
    if generation.trained is None or generation.dataset is None:
        yield GenerationPromoted(scores=scores)
        return
    request = ChangeRequested(
        origin=origin,
        before=generation.parent.adapter,
        subject=generation.weights.adapter,
        aspects=["divergence", "weights"] if generation.diverged else ["weights"],
        summary=f"promote generation {generation.number} over {generation.parent_number}",
        evidence=evidence,
    )
    if change := (yield from consent(run, generation.changes, request)):
        yield GenerationPromoted(
            adapter=request.subject,
            dataset=generation.dataset.dataset,
            change=change.request.change,
            scores=scores,
        )


def holdout_scores(pairs: Iterable[Pair], judge_passed: bool) -> list[HoldoutScore]:
    """Each task counts by the best basis that it has. Those that fell come first."""
    found = defaultdict[tuple[Basis.ValueType, str], list[tuple[float, float]]](list)
    for pair in pairs:
        if sealed := pair.scores():
            for name, both in sealed.items():
                found[BASIS_ANSWERS, name].append(both)
        elif pair.before.episode.checks_total or pair.after.episode.checks_total:
            found[BASIS_CONTRACT, "contract"].append((_met(pair.before), _met(pair.after)))
        elif pair.after.disqualified != pair.before.disqualified:
            passed = (float(not pair.before.disqualified), float(not pair.after.disqualified))
            found[BASIS_ANSWERS, "guards"].append(passed)
        elif _has_answered(pair.before) != _has_answered(pair.after) and not judge_passed:
            answered = (float(_has_answered(pair.before)), float(_has_answered(pair.after)))
            found[BASIS_ANSWERS, "answered"].append(answered)
        elif judge_passed and pair.opinion in SHARE:
            found[BASIS_JUDGE, "judge"].append((1 - SHARE[pair.opinion], SHARE[pair.opinion]))
    scores = []
    for (basis, name), values in sorted(found.items()):
        before, after = map(mean_score, zip(*values, strict=True))
        scores.append(
            HoldoutScore(basis=basis, measure=name, tasks=len(values), before=before, after=after)
        )
    return sorted(scores, key=lambda score: score.after >= score.before)[:MAX_MEASURES]


def _met(rollout: Rollout) -> float:
    episode = rollout.episode
    return 0.0 if rollout.disqualified else episode.checks_passed / (episode.checks_total or 1)


def _has_answered(rollout: Rollout) -> bool:
    return not rollout.skipped and rollout.episode.outcome != OUTCOME_EMPTY


def _in_words(score: HoldoutScore) -> str:
    what = {BASIS_CONTRACT: "the share of checks met", BASIS_JUDGE: "the judge's score"}
    return (
        f"{what.get(score.basis, score.measure)} fell from {score.before:.3g} to {score.after:.3g} "
        f"on {score.tasks} task{'s' * (score.tasks != 1)}"
    )


def _forgotten(parent: Generation, candidate: Generation) -> str:
    """Against the base model, so that it cannot add up; but a forgetful parent may be improved."""
    if candidate.trained is None or not (kept := candidate.trained.retention).questions:
        return ""
    earlier = parent.trained.retention if parent.trained else None
    if earlier and earlier.questions == kept.questions and kept.right >= earlier.right:
        return ""
    if kept.base - kept.right <= MAX_FORGOTTEN * kept.questions:
        return ""
    if not _is_more_than_noise(kept.gained, kept.lost):
        return ""
    return f"it answers {kept.right} of {kept.questions} plain questions, and the base {kept.base}"


def _collapsed(pairs: list[Pair]) -> str:
    """Whether it has come to give one answer to most tasks, and they do not show it to be right."""
    before = Counter(pair.before.episode.answer for pair in pairs)
    after = Counter(pair.after.episode.answer for pair in pairs)
    old, new = (max((n for key, n in one.items() if key), default=0) for one in (before, after))
    slack = _COLLAPSE_SLACK * len(pairs)
    if len(pairs) < _COLLAPSE_TASKS or new < max(_COLLAPSE_SHARE * len(pairs), old + slack):
        return ""
    if math.fsum(pair.after.score or 0 for pair in pairs) >= new - slack:
        return ""
    return f"it has collapsed, giving one answer to {new} of {len(pairs)} tasks (its parent, {old})"


def _evidence(parent: Generation, candidate: Generation, pairs: list[Pair]) -> PromotionEvidence:
    opinions = [pair.opinion for pair in pairs]
    # An event has room for only so many, so those that can hold up a promotion come first.
    shifts = sorted(
        measure_shifts(parent, candidate).values(),
        key=lambda s: (not _has_fallen(s), not s.unscored, s.after - s.before - s.behind),
    )
    return PromotionEvidence(
        measures=shifts[:MAX_MEASURES],
        wins=opinions.count(TRIAL_RESULT_WON),
        losses=opinions.count(TRIAL_RESULT_LOST),
    )


def _diverges(evidence: PromotionEvidence) -> bool:
    return evidence.wins > evidence.losses and any(map(_has_fallen, evidence.measures))


def _has_fallen(shift: MeasureShift) -> bool:
    return _is_more_than_noise(shift.rose, shift.fell)


def _is_more_than_noise(rose: int, fell: int) -> bool:
    moved = rose + fell
    return _ONE_IN * sum(math.comb(moved, fewer) for fewer in range(rose + 1)) <= 1 << moved
