"""The method: what one task, and one generation, need next.

search -> collect -> rank      for each training task, with no barrier between tasks
dataset -> train               once they are all done
measure -> promote             held-out tasks before promotion; test tasks beside what follows
"""

from collections.abc import Iterator

from massloop.domain.documents import derive_seed
from massloop.governance.changes import consent
from massloop.method.judging.contest import contest
from massloop.method.judging.judge_tests import examine
from massloop.method.promotion import promote
from massloop.method.search.rounds import search
from massloop.method.selection.collection import collect
from massloop.method.study import study_steps
from massloop.method.task_cycle import Asks, TaskCycle, work_id
from massloop.state.generation import Generation
from massloop.state.run import Run
from massloop.state.steps import Step
from massloop.state.task_state import SHARED, Rollout
from massloop.v1 import events_pb2 as events
from massloop.v1.events_pb2 import CycleAbandoned, GenerationPromoted, RunStopped
from massloop.v1.governance_pb2 import ChangeRequested
from massloop.v1.work_pb2 import (
    TRIAL_RESULT_LOST,
    TRIAL_RESULT_UNSPECIFIED,
    Chosen,
    DatasetWork,
    TrainingWork,
    TrialResult,
    Work,
)

Measured = tuple[Rollout, TrialResult.ValueType]

MAX_BARREN = 3
"""Cycles in a row with nothing to train on that stop a run with no last generation."""


def task_steps(cycle: TaskCycle) -> Asks[Chosen | Measured]:
    """What is due for a task. When nothing is, it returns what the task came to."""
    track = cycle.track
    if cycle.run.study:
        yield from study_steps(cycle, cycle.run.study)
        return None
    if cycle.run.goal == events.GOAL_EPISODE:
        weights = cycle.weights("executor")
        played = yield from cycle.episode("episode", track.first_workflow, weights, inspect=True)
        return (played, TRIAL_RESULT_UNSPECIFIED) if played else None
    if track.task.split != "train":
        return (yield from _measure(cycle))
    if track.search is None:
        yield from search(cycle)
    elif track.search.collect:
        bare_won = track.search.against_bare == TRIAL_RESULT_LOST
        return (yield from collect(cycle, "" if bare_won else track.search.workflow))
    elif track.search.workflow and track.id != SHARED:
        yield from examine(cycle, [cycle.played(track.incumbent.episode)])
    return None


def _measure(cycle: TaskCycle) -> Asks[Measured]:
    """A bare episode by the generation's own weights. On a holdout task the loop rates it too."""
    generation, task = cycle.generation, cycle.track.task
    played = yield from cycle.episode(task.split, "", generation.weights, inspect=True)
    if played is None:
        return None
    parent = cycle.run.generations[generation.parent_number]
    earlier = parent.task_states.get(task.id) if task.split == "holdout" else None
    if earlier and earlier.task == task and earlier.measured:
        meeting = yield from contest(cycle, "opinion", played, earlier.measured)
        return (played, meeting.result) if meeting else None
    return played, TRIAL_RESULT_UNSPECIFIED


def generation_steps(run: Run, generation: Generation) -> Iterator[Step]:
    """What is due for a generation as a whole."""
    parent = run.generations[generation.parent_number]
    if generation.outcome or generation.unfinished["train"] or parent.unfinished["holdout"]:
        return
    # With no task to search, an endless run would promote as fast as it can write.
    spins = run.settings.generations is None and not generation.task_states
    if not run.settings.training.enabled and generation.trained is None and not spins:
        yield GenerationPromoted()
    elif not generation.episodes_chosen:
        yield _without_data(run, generation)
    elif generation.dataset is None:
        dataset = DatasetWork(episodes=generation.episodes_chosen)
        yield _asked(run, generation, "dataset", Work(dataset=dataset))
    elif generation.trained is None:
        yield from _train(run, generation, generation.dataset.dataset)
    elif not generation.trained.shift > 0:
        yield RunStopped(
            reason=events.STOP_REASON_ADAPTER_UNCHANGED,
            detail=f"generation {generation.number}'s adapter answers exactly as its parent does. "
            "Check that the server applies LoRA adapters, and training.learning_rate.",
        )
    elif not generation.unfinished["holdout"]:
        yield from promote(run, generation, generation.dataset.dataset)


def _train(run: Run, generation: Generation, dataset: str) -> Iterator[Step]:
    """Past the server's rank limit the parent is merged into a new base, which needs consent."""
    parent, settings = run.generations[generation.parent_number], run.settings.training
    maker = parent
    while maker.number and not maker.trained:  # A search-only cycle hands its parent's weights on.
        maker = run.generations[maker.parent_number]
    rank = maker.trained.rank if maker.trained else 0
    if run.mandate.ancestor and not maker.trained:
        rank = run.mandate.ancestor.rank
    training = TrainingWork(dataset=dataset, merge=rank + settings.rank > settings.max_rank)
    request = ChangeRequested(
        origin=work_id(generation.number, "", "merge"),
        before=generation.parent.adapter,
        subject=generation.parent.adapter,
        aspects=["base"],
        summary=f"merge generation {parent.number} into a new base: its rank of {rank} leaves no "
        f"room for {settings.rank} more within training.max_rank",
    )
    if not training.merge or (yield from consent(run, generation.changes, request)):
        yield _asked(run, generation, "training", Work(training=training))


def _without_data(run: Run, generation: Generation) -> Step:
    """Another cycle may do better if it has other tasks, or if the run has time for many."""
    detail = _why_no_data(generation)
    endless = run.settings.generations is None and run.barren + 1 < MAX_BARREN
    if endless or generation.tasks != run.mandate.tasks:
        return CycleAbandoned(detail=detail)
    return RunStopped(reason=events.STOP_REASON_NO_DATA, detail=detail)


def _asked(run: Run, generation: Generation, label: str, work: Work) -> Work:
    work.id = work_id(generation.number, "", label)
    work.seed = derive_seed(run.settings.seed, work.id)
    work.weights.CopyFrom(generation.parent)
    work.weights.SetInParent()
    return work


def _why_no_data(generation: Generation) -> str:
    tracks = [track for track in generation.task_states.values() if track.id != SHARED]
    searches = [track.search for track in tracks if track.search]
    found = sum(bool(closed.workflow) for closed in searches)
    collected = sum(closed.collect for closed in searches)
    return (
        f"generation {generation.number} has nothing to train on. Of {len(searches)} tasks, "
        f"{found} have a valid workflow and {collected} were collected "
        "(see collection.against_bare), and no episode both completed and met its task's contract. "
        "Try more collection.episodes, a first workflow with an exemplar, or a larger model."
        + ("" if generation.heeds_judge else " The judge is at chance, so only checks can win.")
    )
