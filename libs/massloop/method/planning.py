"""Keeps a run's queues in step with the method, one changed track at a time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from massloop.governance.mandate import GrantedTask
from massloop.method.check_trials import checks_are_sound
from massloop.method.cycle import generation_steps, task_steps
from massloop.method.mid_round import steps_after
from massloop.method.search.proposals import MAX_LESSONS, telling
from massloop.method.search.registry import strategy_named
from massloop.method.study import borrow
from massloop.method.task_cycle import TaskCycle, exhaust
from massloop.state.generation import Generation
from massloop.state.queue import Queue
from massloop.state.queueing import call_off, enqueue, queue_work
from massloop.state.run import Run
from massloop.state.steps import Barrier
from massloop.state.tally import put_away, take_out
from massloop.state.task_state import SHARED, TaskState
from massloop.v1 import events_pb2 as events
from massloop.v1.work_pb2 import Chosen, Weights, Work

_LIMIT = (0, "/limit")
"""The scope of the stop of a run with no last generation, at its mandate's."""


def begin(run: Run) -> None:
    ancestor = run.mandate.ancestor
    weights = Weights(adapter=ancestor.adapter if ancestor else "")
    run.generations.append(Generation(0, 0, weights, outcome="promoted"))
    go_on(run)


def go_on(run: Run) -> None:
    """Between cycles: try any sealed checks that are new, then start the next cycle."""
    base, latest = run.generations[0], run.generations[-1]
    run.decisions.pop(_LIMIT, None)
    if not latest.outcome:
        if run.cycles <= run.last_cycle:
            return
        # The mandate bounds the setting, so a cycle beyond the setting must not be finished.
        latest.outcome = "abandoned"
        drop(run, [latest])
    if run.goal != events.GOAL_EPISODE and not checks_are_sound(run):
        return
    if not base.tasks:
        base.tasks = run.mandate.tasks
        if run.goal == events.GOAL_EPISODE:
            _open_tracks(run, base, [_track(task, None) for task in base.tasks])
        elif run.study:
            tracks = [TaskState(task.id, task) for task in base.tasks if task.split == "test"]
            borrow(run, run.study, tracks)
            _open_tracks(run, base, tracks)
        elif run.goal == events.GOAL_LOOP:
            open_measurement(run, base)
    if run.goal == events.GOAL_LOOP and run.cycles < run.last_cycle:
        _open_cycle(run)
    elif run.goal == events.GOAL_LOOP and run.settings.generations is None:
        detail = f"the run has made the mandate's limit of {run.last_cycle} generations"
        stop = events.RunStopped(reason=events.STOP_REASON_MANDATE_LIMIT, detail=detail)
        enqueue(run, _LIMIT, [stop])


def _open_cycle(run: Run) -> None:
    parent, latest = run.generations[run.serving], run.generations[-1]
    generation = Generation(len(run.generations), parent.number, parent.weights, run.mandate.tasks)
    # From a cycle that is over, so that it does not matter which of this one's tests come first.
    tested = parent if latest.unfinished["train"] else latest
    generation.heeds_judge = {"unproven": tested.heeds_judge, "at_chance": False}.get(
        tested.judge.standing, True
    ) or not run.settings.judge.tests
    take_out(parent)
    for older in run.generations:
        if older is not parent:
            put_away(older)
    run.generations.append(generation)
    _forget_old_attempts(run, min(parent.number, latest.number - 1))
    carry = run.settings.search.start == "incumbent" and parent.within_limits
    earlier = parent.task_states if carry else {}
    tasks = [task for task in generation.tasks if task.split == "train"]
    tracks = [_track(task, earlier.get(task.id)) for task in tasks]
    if tasks and strategy_named(run.settings.search.strategy).shared:
        granted = {task.workflow for task in tasks}
        alike = tasks[0].model_copy(
            update={"workflow": granted.pop() if len(granted) == 1 else None}
        )
        tracks.insert(0, replace(_track(alike, earlier.get(SHARED)), id=SHARED))
    _open_tracks(run, generation, tracks)
    plan_generation(run, generation)


def _forget_old_attempts(run: Run, oldest: int) -> None:
    """A replica that has slept through a whole cycle is not waited for."""
    recent = tuple(f"g{number}/" for number in range(oldest, len(run.generations)))
    run.abandoned = {key: cost for key, cost in run.abandoned.items() if key[0].startswith(recent)}


def _track(task: GrantedTask, earlier: TaskState | None) -> TaskState:
    """It takes up the incumbent and the lessons of the parent's, if the task is still the same."""
    track = TaskState(task.id, task, first_workflow=task.workflow or "")
    if earlier and earlier.task == task and earlier.search:
        track.first_workflow = earlier.search.workflow or track.first_workflow
        track.lessons = earlier.lessons
    return track


def open_measurement(run: Run, generation: Generation) -> None:
    """Start to score a generation's weights, on the other tasks that have sealed checks."""
    tasks = [task for task in generation.tasks if task.split != "train" and task.sealed]
    _open_tracks(run, generation, [TaskState(task.id, task) for task in tasks])


def _open_tracks(run: Run, generation: Generation, tracks: list[TaskState]) -> None:
    generation.unfinished.update(track.task.split for track in tracks)
    generation.held |= {track.id: track for track in tracks}
    for place, track in enumerate(tracks):
        track.place = place
        plan_track(run, generation, track)


def share_winner(run: Run, generation: Generation, workflow: str) -> None:
    """A shared search has closed, and each training task goes on from what it found."""
    for track in list(generation.task_states.values()):
        if track.id != SHARED and track.task.split == "train":
            track.first_workflow = workflow or track.first_workflow
            plan_track(run, generation, track)


def plan_after(run: Run, generation: Generation, track: TaskState, finished: Work) -> None:
    """The track has the result of `finished`."""
    steps = steps_after(TaskCycle(run, generation, track), finished)
    if steps is None:
        plan_track(run, generation, track)
    for step in steps or ():
        if isinstance(step, Work):
            queue_work(run, generation.number, step)


def plan_track(run: Run, generation: Generation, track: TaskState) -> None:
    if track.done:
        return
    steps, outcome = exhaust(task_steps(TaskCycle(run, generation, track)))
    enqueue(run, (generation.number, track.id), steps, after_search=track.search is not None)
    track.awaited = steps[-1].work if steps and isinstance(steps[-1], Barrier) else set()
    if steps:
        return

    if isinstance(outcome, Chosen):
        track.chosen = outcome
        generation.episodes_chosen += len(outcome.train)
    elif outcome:
        track.measured, track.opinion = outcome
    track.done, track.notes, track.reusable = True, "", ()
    taught = [trial for trial in track.history if trial.proposal_id and trial.episode]
    track.lessons = tuple(telling([*track.lessons, *taught], MAX_LESSONS))
    # A study's results are what it is for.
    for working_notes in () if run.study else (track.results, track.history, track.changes):
        working_notes.clear()
    generation.unfinished[track.task.split] -= 1
    if track.task.split != "test":
        plan_generation(run, run.generations[-1])


def plan_generation(run: Run, generation: Generation) -> None:
    enqueue(run, (generation.number, ""), generation_steps(run, generation))


def replan(run: Run) -> None:
    """Ask the method everything again, under new terms or settings."""
    run.shelved |= {waiting.work.id: waiting for waiting in run.unassigned()}
    in_hand, run.running, run.queued = run.running, {}, defaultdict(Queue)
    run.decisions.clear()
    for generation in run.generations:
        if generation.outcome in ("", "promoted"):
            for track in generation.held.values():
                plan_track(run, generation, track)
            plan_generation(run, generation)
    go_on(run)
    for name, held in in_hand.items():
        if name in run.queued.get(held.service, ()):
            del run.queued[held.service][name]
            run.running[name] = held
        else:
            call_off(run, held)
            run.shelved[name] = held
    run.shelved = {name: old for name, old in run.shelved.items() if old.attempt or old.resume_from}


def roll_back(run: Run, to: int) -> None:
    later = [g for g in run.generations[to + 1 :] if g.outcome in ("promoted", "")]
    for generation in later:
        generation.outcome = "rolled_back" if generation.outcome else "abandoned"
    run.serving = to
    drop(run, later)
    if not run.cancelled:
        go_on(run)


def drop(run: Run, generations: Sequence[Generation]) -> None:
    """Call off all that is open for these generations."""
    numbers = {generation.number for generation in generations}
    for held in [held for held in run.running.values() if held.generation in numbers]:
        call_off(run, run.running.pop(held.work.id))
    for waiting in [waiting for waiting in run.unassigned() if waiting.generation in numbers]:
        del run.queued[waiting.service][waiting.work.id]
    run.decisions = {scope: due for scope, due in run.decisions.items() if scope[0] not in numbers}
    run.waiting = {name: c for name, c in run.waiting.items() if c.generation not in numbers}
