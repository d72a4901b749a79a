"""Scores a workflow on several tasks, for a search that they share."""

import math
from dataclasses import dataclass

from massloop.domain.documents import derive_seed
from massloop.governance.mandate import GrantedTask
from massloop.method.judging.contest import SHARE, contest
from massloop.method.steps import Asks
from massloop.method.task_cycle import TaskCycle
from massloop.state.task_state import Rollout


@dataclass(frozen=True)
class Scored:
    score: float
    """From 0 to 1."""
    episodes: list[Rollout]
    """Best first."""

    @property
    def sound(self) -> bool:
        return not any(rollout.disqualified or rollout.skipped for rollout in self.episodes)


def scoring_tasks(cycle: TaskCycle) -> list[GrantedTask]:
    """The same for every workflow of a cycle, so that their scores can be compared."""
    tasks = [task for task in cycle.generation.tasks if task.split == "train"]
    if len(tasks) > cycle.search.staged.tasks:
        tasks.sort(key=lambda task: derive_seed(cycle.generation.number, task.task))
    return tasks[: cycle.search.staged.tasks]


def score(
    cycle: TaskCycle, tasks: list[GrantedTask], workflow: str, baseline: str, repeats: int
) -> Asks[Scored]:
    """Episodes are named by their workflow, so one that comes up again is not executed again."""
    points: list[tuple[float, Rollout] | None] = []
    for task in tasks:
        for repeat in range(1, repeats + 1):
            points.append((yield from _point(cycle.on(task), workflow, baseline, repeat)))
    found = [each for each in points if each]
    if len(found) < len(points):
        return None
    mean = round(math.fsum(value for value, _ in found) / len(found), 6)
    return Scored(mean, [rollout for _, rollout in sorted(found, key=lambda each: -each[0])])


def _point(
    cycle: TaskCycle, workflow: str, baseline: str, repeat: int
) -> Asks[tuple[float, Rollout]]:
    """One episode and its worth."""
    label = _label(cycle, workflow, repeat)
    rollout = yield from cycle.play(label, workflow)
    if rollout is None:
        return None
    if rollout.disqualified or rollout.skipped:
        return 0.0, rollout
    if cycle.search.staged.score == "checks":
        return rollout.episode.checks_passed / max(rollout.episode.checks_total, 1), rollout
    if workflow == baseline:
        return 0.5, rollout
    rival = yield from cycle.play(_label(cycle, baseline, 1), baseline)
    if rival is None:
        return None
    meeting = yield from contest(cycle, f"{label}-verdict", rollout, rival)
    return (SHARE.get(meeting.result, 0.5), rollout) if meeting else None


def _label(cycle: TaskCycle, workflow: str, repeat: int) -> str:
    return f"{workflow.removeprefix('sha256:')[:12]}-{cycle.task.id}-{repeat}"
