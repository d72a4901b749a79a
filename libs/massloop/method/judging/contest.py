"""One episode against another: scores and facts first, then the judge."""

from massloop.domain.documents import derive_seed
from massloop.method.judging.judge_tests import verdicts_count
from massloop.method.steps import Asks
from massloop.method.task_cycle import TaskCycle
from massloop.state.task_state import SHARED, Rollout
from massloop.v1 import results_pb2 as results
from massloop.v1 import work_pb2 as work
from massloop.v1.work_pb2 import Feedback

SHARE = {work.TRIAL_RESULT_WON: 1.0, work.TRIAL_RESULT_TIED: 0.5, work.TRIAL_RESULT_LOST: 0.0}
"""What the challenger won of a contest that was decided."""


def unopposed(rollout: Rollout) -> Feedback:
    if rollout.skipped:
        return Feedback(result=work.TRIAL_RESULT_SET_ASIDE)
    if rollout.disqualified:
        return Feedback(result=work.TRIAL_RESULT_DISQUALIFIED)
    return Feedback(result=work.TRIAL_RESULT_FIRST)


def contest(cycle: TaskCycle, label: str, challenger: Rollout, defender: Rollout) -> Asks[Feedback]:
    """How the challenger fares: by the facts where they differ, else by the judge."""
    if challenger.disqualified or challenger.skipped:
        return unopposed(challenger)
    ours, theirs = _facts(cycle, challenger), _facts(cycle, defender)
    if ours != theirs:
        return Feedback(result=work.TRIAL_RESULT_WON if ours > theirs else work.TRIAL_RESULT_LOST)
    if SHARED in cycle.generation.held and cycle.score(challenger) is not None:
        return Feedback(result=work.TRIAL_RESULT_TIED)  # Other tasks will tell them apart.
    # On a held-out task the verdict decides nothing, and is what shows a divergence.
    if cycle.task.split == "train" and not (counts := (yield from verdicts_count(cycle))):
        return None if counts is None else Feedback(result=work.TRIAL_RESULT_TIED)

    # Not from the run's seed, which a fork may change between a verdict and its use.
    was_a = derive_seed(0, cycle.task.task, cycle.id(label)) % 2 == 0
    a, b = (challenger, defender) if was_a else (defender, challenger)
    verdict = yield from cycle.judge(label, a, b)
    if verdict is None:
        return None
    result = {
        results.WINNER_A if was_a else results.WINNER_B: work.TRIAL_RESULT_WON,
        results.WINNER_B if was_a else results.WINNER_A: work.TRIAL_RESULT_LOST,
        results.WINNER_TIE: work.TRIAL_RESULT_TIED,
    }.get(verdict.winner, work.TRIAL_RESULT_UNJUDGED)
    return Feedback(result=result, verdict=verdict.verdict, was_a=was_a)


def _facts(cycle: TaskCycle, rollout: Rollout) -> tuple[bool, bool, float, int]:
    met = rollout.episode.checks_passed if cycle.settings.judge.facts_first else 0
    return (
        not (rollout.disqualified or rollout.skipped),
        rollout.episode.outcome != results.OUTCOME_EMPTY,
        cycle.score(rollout) or 0,
        met,
    )
