"""What a study asks for on one task."""

from collections.abc import Iterator

from massloop.domain.documents import derive_seed
from massloop.domain.study import Arm, Study, episode_label, own_label, panel_labels, stands_first
from massloop.method.steps import Step
from massloop.method.task_cycle import TaskCycle
from massloop.state.task_state import Rollout
from massloop.v1.work_pb2 import Weights, Work


def study_steps(cycle: TaskCycle, study: Study) -> Iterator[Step]:
    """Arms take turns in the queue and share each seed, so that load and luck fall on all alike."""
    for repeat in range(1, study.repeats + 1):
        seed, rollouts = derive_seed(cycle.settings.seed, cycle.id(f"repeat-{repeat}")), []
        for number, arm in enumerate(study.arms):
            label, weights = episode_label(number, repeat), _weights(cycle, study, arm)
            asked = Work(seed=seed, weights=weights)
            asked.episode.workflow, asked.episode.single = arm.workflow or "", arm.single
            rollouts.append((yield from cycle.perform(label, asked, inspect=True)))
        for number, ours in enumerate(rollouts[1:], 1):
            if study.judged and ours and rollouts[0] and not (ours.skipped or rollouts[0].skipped):
                yield from _verdicts(cycle, study, number, repeat, ours, rollouts[0])


def _verdicts(
    cycle: TaskCycle, study: Study, arm: int, repeat: int, ours: Rollout, baseline: Rollout
) -> Iterator[Step]:
    episode = episode_label(arm, repeat)
    a, b = (ours, baseline) if stands_first(cycle.task.task, episode) else (baseline, ours)
    for label, who in panel_labels(cycle.settings, episode).items():
        judge = Work(panelist=who, weights=None if who else cycle.weights("evaluator"))
        yield from cycle.judge(label, a, b, judge)
    if study.subject and arm == len(study.arms) - 1:
        for number, each in enumerate(study.arms):
            weights = None if cycle.settings.roles.evaluator else _own(each)
            yield from cycle.judge(own_label(episode, number), a, b, Work(weights=weights))


def _own(arm: Arm) -> Weights:
    return Weights(generation=arm.generation, adapter=arm.adapter or "")


def _weights(cycle: TaskCycle, study: Study, arm: Arm) -> Weights | None:
    """In a comparison, `roles.executor` does the work of an arm with no weights of its own."""
    teams = any(each.workflow for each in study.arms)
    own = arm.adapter or (not teams if study.subject else arm.run and not arm.workflow)
    return _own(arm) if own else cycle.weights("executor")
