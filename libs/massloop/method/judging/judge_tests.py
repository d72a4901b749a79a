"""Tests of the judge: a good episode against a damaged copy of it."""

from collections.abc import Iterator, Sequence

from massloop.method.steps import Step
from massloop.method.task_cycle import TaskCycle
from massloop.state.task_state import Rollout
from massloop.v1.results_pb2 import Pair, VerdictReached
from massloop.v1.work_pb2 import Damage, VerdictWork, Work

_DAMAGES = Damage.values()[1:]


def examine(cycle: TaskCycle, episodes: Sequence[Rollout]) -> Iterator[Step]:
    """Each kind of damage, and each side, comes in turn over the tasks of a cycle."""
    subjects, count = [rollout for rollout in episodes if rollout.fit], cycle.settings.judge.tests
    for number in range(count if subjects else 0):
        label = f"judge-test-{number + 1}"
        if cycle.result(label, VerdictReached):
            continue
        turn = cycle.generation.number + cycle.track.place * count + number
        rollout, (lap, kind) = subjects[number % len(subjects)], divmod(turn, len(_DAMAGES))
        test = VerdictWork(pair=Pair(a=rollout.id, b=rollout.id), damage=_DAMAGES[kind])
        setattr(test, "ab"[(lap + kind) % 2], rollout.episode.episode)
        yield cycle.ask(label, Work(weights=cycle.weights("evaluator"), verdict=test))
