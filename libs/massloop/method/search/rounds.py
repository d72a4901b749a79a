"""One search: its strategy's rounds, and then the winner against a bare episode."""

from collections.abc import Iterator

from massloop.method.judging.contest import contest
from massloop.method.search.incumbent import Incumbent
from massloop.method.search.registry import strategy_named
from massloop.method.search.strategy import Round, Strategy
from massloop.method.task_cycle import TaskCycle, exhaust
from massloop.state.steps import WAIT, Step
from massloop.state.task_state import SHARED
from massloop.v1 import work_pb2 as work
from massloop.v1.events_pb2 import IncumbentChosen, SearchClosed

_GOOD_ENOUGH = {
    "win": (work.TRIAL_RESULT_WON,),
    "not_lose": (work.TRIAL_RESULT_WON, work.TRIAL_RESULT_TIED),
    "better": (work.TRIAL_RESULT_WON, work.TRIAL_RESULT_TIED, work.TRIAL_RESULT_LOST),
}


def search(cycle: TaskCycle) -> Iterator[Step]:
    track, shared = cycle.track, cycle.generation.task_states.get(SHARED)
    rule = "skip" if track is shared else cycle.settings.collection.against_bare
    bare = (yield from cycle.play("bare", "")) if rule != "skip" else None
    if shared and shared is not track and shared.search is None:
        yield WAIT
        return

    strategy = _strategy(cycle)
    if not strategy.is_over(cycle):
        if closed_round := (yield from strategy.next_round(cycle)):
            yield _chosen(cycle, closed_round)
        else:
            yield WAIT
        return
    if rule != "skip" and bare is None:
        return

    closed = SearchClosed(task_id=track.id, workflow=track.incumbent.workflow)
    if closed.workflow and track is not shared:
        closed.collect = cycle.settings.training.enabled
        if bare:
            incumbent = cycle.played(track.incumbent.episode)
            meeting = yield from contest(cycle, "bare-verdict", incumbent, bare)
            if meeting is None:
                return
            closed.against_bare = meeting.result
            closed.collect &= meeting.result in _GOOD_ENOUGH[rule]
    yield closed


def close_round(cycle: TaskCycle, chosen: IncumbentChosen) -> None:
    """Once the decision is in the log."""
    track, (_, closed) = cycle.track, exhaust(_strategy(cycle).next_round(cycle))
    assert closed is not None
    track.rounds += 1
    track.history += closed.trials
    track.notes, track.reusable = closed.notes, tuple(closed.reusable)
    track.incumbent = IncumbentChosen(workflow=chosen.workflow, episode=chosen.episode)
    if closed.stage and closed.score is not None:
        track.stages[closed.stage] = closed.score


def _strategy(cycle: TaskCycle) -> Strategy:
    """After a shared search, each task only tries the winner."""
    if SHARED in cycle.generation.task_states and cycle.track.id != SHARED:
        return Incumbent(iterations=0)
    return strategy_named(cycle.search.strategy)


def _chosen(cycle: TaskCycle, closed: Round) -> IncumbentChosen:
    before = cycle.track.incumbent.workflow
    result = closed.trials[0].result if closed.trials else work.TRIAL_RESULT_TIED
    if before and closed.workflow != before:
        result = work.TRIAL_RESULT_WON
    elif result == work.TRIAL_RESULT_WON:
        result = work.TRIAL_RESULT_TIED
    return IncumbentChosen(
        task_id=cycle.track.id,
        iteration=cycle.track.rounds,
        result=result,
        workflow=closed.workflow,
        episode=closed.episode,
        trials=closed.trials,
        stage=closed.stage,
        score=closed.score,
    )
