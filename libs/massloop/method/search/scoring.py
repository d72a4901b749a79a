"""Scores a workflow on several tasks, for a search that they share."""

import math
from dataclasses import dataclass

from massloop.domain.documents import derive_seed
from massloop.governance.mandate import GrantedTask
from massloop.method.judging.contest import SHARE, contest
from massloop.method.task_cycle import Asks, TaskCycle
from massloop.state.task_state import Rollout


@dataclass(frozen=True)
class Scored:
    score: float
    """From 0 to 1."""
    episodes: list[Rollout]
    """Best first."""

    @property
    def sound(self) -> bool:
        return not any(played.disqualified or played.set_aside for played in self.episodes)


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
            points.append((yield from point(cycle.on(task), workflow, baseline, repeat)))
    found = [each for each in points if each]
    if len(found) < len(points):
        return None
    mean = round(math.fsum(value for value, _ in found) / len(found), 6)
    return Scored(mean, [played for _, played in sorted(found, key=lambda each: -each[0])])


def point(
    cycle: TaskCycle, workflow: str, baseline: str, repeat: int
) -> Asks[tuple[float, Rollout]]:
    """One episode and its worth. Once it has finished, the workflows' short names will do."""
    label = _label(cycle, workflow, repeat)
    played = yield from cycle.play(label, workflow)
    if played is None:
        return None
    if played.disqualified or played.set_aside:
        return 0.0, played
    if cycle.search.staged.score == "checks":
        return played.episode.checks_passed / max(played.episode.checks_total, 1), played
    if workflow == baseline:
        return 0.5, played
    rival = cycle.played(cycle.id(_label(cycle, baseline, 1)))
    meeting = yield from contest(cycle, f"{label}-verdict", played, rival)
    return (SHARE.get(meeting.result, 0.5), played) if meeting else None


def short_name(workflow: str) -> str:
    return workflow.removeprefix("sha256:")[:12]


def _label(cycle: TaskCycle, workflow: str, repeat: int) -> str:
    return f"{short_name(workflow)}-{cycle.task.id}-{repeat}"
