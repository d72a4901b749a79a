"""The episodes by which a generation is measured, beside what is in service."""

from dataclasses import replace

from massloop.method.holdout import shares_result
from massloop.method.judging.contest import contest
from massloop.method.judging.judge_tests import needs_judge
from massloop.method.steps import Asks
from massloop.method.task_cycle import TaskCycle
from massloop.state.generation import Generation
from massloop.state.measured import baseline_in
from massloop.state.run import Run
from massloop.state.task_state import SHARED, Rollout
from massloop.v1.events_pb2 import MeasurementOpened, TaskFinished
from massloop.v1.work_pb2 import Weights


def opening(run: Run, generation: Generation) -> MeasurementOpened:
    """Trained weights are measured with no workflow, and a search with the one that it found."""
    parent, shared = run.generations[generation.parent_number], shares_result(run.settings)
    searches = shared and not (generation.trained or run.settings.training.enabled)
    search = generation.held.get(SHARED) if searches and not parent.trained else None
    return MeasurementOpened(
        # A workflow that is made for one task is promoted on that task, and not on the holdout.
        splits=["holdout", "test"] if shared or generation.number else ["test"],
        sealed_only=True,
        whole_holdout=shared,
        workflow=generation.shared_workflow * searches,
        parent_workflow=parent.shared_workflow * (parent.within_limits and not parent.trained),
        first_workflows=searches,
        borrows=bool(parent.comparable and search and generation.shared_workflow == search.serving),
    )


def measure(cycle: TaskCycle) -> Asks[TaskFinished]:
    """A holdout or test task."""
    generation, task = cycle.generation, cycle.track
    split, trains = task.task.split, generation.trained or cycle.settings.training.enabled
    weights = generation.weights if trains else cycle.weights("executor")
    ours = yield from cycle.episode(split, task.first_workflow, weights, inspect=True)
    if split == "test" or generation.number == 0:
        return TaskFinished(measured=ours.id) if ours else None
    parent = cycle.run.generations[generation.parent_number]
    earlier = baseline_in(parent.task_states.get(task.id), task) if parent.comparable else None
    return (yield from _against(cycle, ours, earlier, generation.parent if trains else weights))


def confirm(cycle: TaskCycle, workflow: str) -> Asks[TaskFinished]:
    """A workflow for one task is measured on that task, by episodes that did not choose it."""
    cycle, weights = replace(cycle, measuring=True), cycle.weights("executor")
    ours = yield from cycle.episode("candidate", workflow, weights, inspect=True)
    return (yield from _against(cycle, ours, cycle.track.baseline, weights))


def _against(
    cycle: TaskCycle, ours: Rollout | None, earlier: Rollout | None, weights: Weights | None
) -> Asks[TaskFinished]:
    """What is in service does the task too, unless it has done so `earlier`."""
    serving = cycle.track.serving
    theirs = earlier or (yield from cycle.episode("baseline", serving, weights, inspect=True))
    if ours is None or theirs is None:
        return None
    finished = TaskFinished(measured=ours.id, baseline="" if earlier else theirs.id)
    # A judge that chose the training data is asked of the weights, which shows a divergence.
    generation = cycle.generation
    judged = needs_judge(cycle.settings, generation.tasks, SHARED in generation.held)
    if (generation.trained and judged) or not (theirs.scores or theirs.episode.checks_total):
        if (meeting := (yield from contest(cycle, "opinion", ours, theirs))) is None:
            return None
        finished.opinion = meeting.result
    return finished
