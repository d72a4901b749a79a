"""Scores a workflow on several tasks, for a search that they share."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from massloop.domain.documents import derive_seed
from massloop.governance.mandate import GrantedTask
from massloop.method.judging.contest import SHARE, contest
from massloop.method.steps import Asks
from massloop.method.task_cycle import TaskCycle
from massloop.state.task_state import Rollout
from massloop.v1 import work_pb2 as work
from massloop.v1.work_pb2 import Feedback


class Point(NamedTuple):
    """One episode and its worth."""

    task: GrantedTask
    rollout: Rollout
    value: float
    meeting: Feedback | None = None


@dataclass(frozen=True)
class Scored:
    points: list[Point]
    """In the order of their tasks."""

    @property
    def counted(self) -> list[Point]:
        """A task whose image failed says nothing of a workflow, unless there is no other."""
        return [each for each in self.points if not each.rollout.image_error] or self.points

    @property
    def score(self) -> float:
        return round(math.fsum(each.value for each in self.counted) / len(self.counted), 6)

    @property
    def episodes(self) -> list[Rollout]:
        """Best first."""
        return [each.rollout for each in sorted(self.counted, key=lambda each: -each.value)]

    @property
    def sound(self) -> bool:
        return not any(each.rollout.disqualified or each.rollout.skipped for each in self.counted)

    @property
    def fault(self) -> work.TrialResult.ValueType:
        """The result of its trial, if it is not sound."""
        lost = any(each.rollout.skipped for each in self.counted)
        return work.TRIAL_RESULT_SET_ASIDE if lost else work.TRIAL_RESULT_DISQUALIFIED


def is_exemplary(cycle: TaskCycle, rollout: Rollout) -> bool:
    """Whether exemplars may be drawn from it: it is fit, and no label says that it is wrong."""
    faulted = cycle.settings.signal == "auto" and rollout.inspection and rollout.inspection.grade
    return rollout.fit and not faulted


def scoring_tasks(cycle: TaskCycle) -> list[GrantedTask]:
    """The same for every workflow of a cycle, so that their scores can be compared."""
    tasks = [task for task in cycle.generation.tasks if task.split == "train"]
    if len(tasks) > cycle.search.staged.tasks:
        tasks.sort(key=lambda task: derive_seed(cycle.generation.number, task.task))
        tasks.sort(key=lambda task: not cycle.on(task).graded)
    return tasks[: cycle.search.staged.tasks]


def score(
    cycle: TaskCycle, tasks: list[GrantedTask], workflow: str, baseline: str, repeats: int
) -> Asks[Scored]:
    """Episodes are named by their workflow, so one that comes up again is not executed again."""
    points: list[Point | None] = []
    for task in tasks:
        for repeat in range(1, repeats + 1):
            points.append((yield from point(cycle.on(task), workflow, baseline, repeat)))
    found = [each for each in points if each]
    return Scored(found) if len(found) == len(points) else None


def point(cycle: TaskCycle, workflow: str, baseline: str, repeat: int = 1) -> Asks[Point]:
    """By the task's own score if it has one, and else against the baseline's episode."""
    label = _label(cycle, workflow, repeat)
    rollout = yield from cycle.play(label, workflow, sampled=repeat > 1)
    if rollout is None:
        return None
    worth = partial(Point, cycle.task, rollout)
    if rollout.disqualified or rollout.skipped:
        return worth(0.0)
    if (graded := cycle.score(rollout)) is not None:
        return worth(graded)
    if cycle.search.staged.score == "checks":
        return worth(rollout.episode.checks_passed / max(rollout.episode.checks_total, 1))
    if workflow == baseline:
        return worth(0.5)
    rival = yield from cycle.play(_label(cycle, baseline, 1), baseline)
    if rival is None:
        return None
    meeting = yield from contest(cycle, f"{label}-verdict", rollout, rival)
    return worth(SHARE.get(meeting.result, 0.5), meeting) if meeting else None


def _label(cycle: TaskCycle, workflow: str, repeat: int) -> str:
    return f"{workflow.removeprefix('sha256:')[:12]}-{cycle.task.id}-{repeat}"
