"""One search: its strategy's rounds, and then the winner against a bare episode."""

from collections.abc import Iterator
from dataclasses import replace

from massloop.method.judging.contest import contest
from massloop.method.judging.judge_tests import examine, examines
from massloop.method.search.incumbent import Incumbent
from massloop.method.search.registry import strategy_named
from massloop.method.search.strategy import Round, Strategy
from massloop.method.selection.collection import is_rated, label_of
from massloop.method.steps import WAIT, Step, exhaust
from massloop.method.task_cycle import TaskCycle
from massloop.state.task_state import SHARED
from massloop.v1 import work_pb2 as work
from massloop.v1.events_pb2 import IncumbentChosen, SearchClosed
from massloop.v1.work_pb2 import LabelsWork, Work

_GOOD_ENOUGH = {
    "win": (work.TRIAL_RESULT_WON,),
    "not_lose": (work.TRIAL_RESULT_WON, work.TRIAL_RESULT_TIED),
    "better": (work.TRIAL_RESULT_WON, work.TRIAL_RESULT_TIED, work.TRIAL_RESULT_LOST),
}


def search(cycle: TaskCycle) -> Iterator[Step]:
    track, shared = cycle.track, cycle.generation.held.get(SHARED)
    follows = shared is not None and shared is not track
    if track is shared and _lacks_labels(cycle):
        yield cycle.ask("labels", Work(labels=LabelsWork(score=cycle.run.mandate.score or "")))
        return
    if shared and follows and shared.search is None:
        yield WAIT
        return
    if shared and not track.rounds and _has_nothing_to_find(cycle, follows):
        collect = follows and cycle.settings.training.enabled
        yield SearchClosed(task_id=track.id, workflow=track.first_workflow, collect=collect)
        return
    rule = "skip" if track is shared else cycle.settings.collection.against_bare
    bare = (yield from cycle.play("bare", "")) if rule != "skip" else None
    cut_short = cycle.generation.cut_short and not follows
    if cut_short and not track.rounds:
        yield SearchClosed(task_id=track.id, workflow=track.first_workflow)
        return
    if track.incumbent.workflow and examines(cycle):
        yield from examine(cycle)
        return
    strategy = _strategy(cycle)
    if track.notes_lost:
        cycle = _with_notes(cycle, strategy)
    if not (cut_short or strategy.is_over(cycle)):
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


def _has_nothing_to_find(cycle: TaskCycle, follows: bool) -> bool:
    """With training on, a workflow only makes data, and none is better than a complete label."""
    if not cycle.settings.training.enabled:
        return follows
    if follows and is_rated(cycle) and cycle.settings.collection.against_bare == "skip":
        return True
    tasks = [cycle.task] if follows else [t for t in cycle.generation.tasks if t.split == "train"]
    return all((label := label_of(cycle.on(task))) and label.complete for task in tasks)


def _lacks_labels(cycle: TaskCycle) -> bool:
    generation = cycle.generation
    return generation.labels is None and any(cycle.on(task).graded for task in generation.tasks)


def _with_notes(cycle: TaskCycle, strategy: Strategy) -> TaskCycle:
    """Format 1 did not record a strategy's notes, so its rounds are gone through again for them."""
    track = cycle.track
    again = replace(
        track, rounds=0, history=[], stages={}, incumbent=IncumbentChosen(), reusable=()
    )
    retraced = replace(cycle, track=again)
    while again.rounds < track.rounds:
        if (closed := exhaust(strategy.next_round(retraced))[1]) is None:
            return cycle
        again.close_round(_chosen(retraced, closed))
    return retraced if again.incumbent == track.incumbent else cycle


def _strategy(cycle: TaskCycle) -> Strategy:
    """After a shared search, each task only tries the winner."""
    if SHARED in cycle.generation.held and cycle.track.id != SHARED:
        return Incumbent(iterations=0)
    return strategy_named(cycle.search.strategy)


def _chosen(cycle: TaskCycle, closed: Round) -> IncumbentChosen:
    before = cycle.track.incumbent.workflow
    result = closed.trials[0].result if closed.trials else work.TRIAL_RESULT_TIED
    if before and closed.workflow != before:
        result = work.TRIAL_RESULT_WON
    elif result == work.TRIAL_RESULT_WON:
        result = work.TRIAL_RESULT_TIED
    for trial in closed.trials if cycle.settings.signal == "auto" else ():
        if inspection := cycle.track.inspections.get(trial.episode_id):
            trial.grade = inspection.grade
    return IncumbentChosen(
        task_id=cycle.track.id,
        iteration=cycle.track.rounds,
        result=result,
        workflow=closed.workflow,
        episode=closed.episode,
        trials=closed.trials,
        stage=closed.stage,
        score=closed.score,
        reusable=closed.reusable,
        notes=closed.notes,
        finding=closed.finding,
    )
