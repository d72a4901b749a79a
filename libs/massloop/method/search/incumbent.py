"""The paper's Algorithm 1: a proposal's one episode replaces the incumbent's only by beating it."""

from dataclasses import dataclass

from massloop.domain.settings import SearchSettings
from massloop.method.judging.contest import contest, unopposed
from massloop.method.search.proposals import admit, clear, executed, propose
from massloop.method.search.strategy import Effort, Round
from massloop.method.steps import Asks
from massloop.method.task_cycle import TaskCycle
from massloop.v1 import work_pb2 as work
from massloop.v1.results_pb2 import EpisodeFinished
from massloop.v1.work_pb2 import Feedback


@dataclass(frozen=True)
class Incumbent:
    shared = False
    iterations: int | None = None
    """In place of the setting."""

    def is_over(self, cycle: TaskCycle) -> bool:
        most = cycle.search.iterations if self.iterations is None else self.iterations
        return len(cycle.track.history) > most

    def effort(self, settings: SearchSettings, tasks: int) -> Effort:
        return Effort(1 + settings.iterations, settings.iterations, settings.iterations)

    def next_round(self, cycle: TaskCycle) -> Asks[Round]:
        track, number = cycle.track, len(cycle.track.history)
        if number == 0 and track.first_workflow:
            trial = yield from _try(cycle, track.first_workflow)
        else:
            trial = yield from _try_a_proposal(cycle)
        if trial is None:
            return None
        trial.iteration, trial.parent = number, track.incumbent.workflow
        if not _is_adopted(cycle, trial):
            return Round([trial], track.incumbent.workflow, track.incumbent.episode, track.reusable)
        reusable = () if trial.result == work.TRIAL_RESULT_WON else (trial.episode_id,)
        return Round([trial], trial.workflow, trial.episode_id, reusable)


def _try_a_proposal(cycle: TaskCycle) -> Asks[Feedback]:
    incumbent, number = cycle.track.incumbent, len(cycle.track.history)
    label = f"proposal-{number}"
    proposed = yield from propose(cycle, label, number, incumbent.workflow)
    if proposed is None:
        return None
    admission = yield from admit(cycle, label, incumbent.workflow, proposed, executed(cycle))
    if admission is None:
        return None
    trial = admission.refusal or (yield from _try(cycle, proposed.workflow))
    if trial and not admission.cleared and _is_adopted(cycle, trial):
        episodes = (trial.episode_id, incumbent.episode)
        admission = yield from clear(
            cycle, label, incumbent.workflow, trial.workflow, episodes, reviewed=True
        )
        trial = (admission.refusal or trial) if admission else None
    if trial:
        trial.proposal_id = cycle.id(label)
        # One that was rejected after its trial has been executed, so a repeat is a duplicate.
        if cycle.result(f"trial-{number}", EpisodeFinished):
            trial.episode_id = cycle.id(f"trial-{number}")
    return trial


def _try(cycle: TaskCycle, workflow: str) -> Asks[Feedback]:
    incumbent, label = cycle.track.incumbent, f"trial-{len(cycle.track.history)}"
    rollout = yield from cycle.play(label, workflow)
    if rollout is None:
        return None
    trial: Feedback | None = unopposed(rollout)
    if incumbent.workflow:
        defender = cycle.played(incumbent.episode)
        trial = yield from contest(cycle, f"{label}-verdict", rollout, defender)
    if trial:
        trial.workflow, trial.episode, trial.episode_id = (
            workflow,
            rollout.episode.episode,
            rollout.id,
        )
    return trial


def _is_adopted(cycle: TaskCycle, trial: Feedback) -> bool:
    """A tried workflow replaces the incumbent only by winning, or if there is none."""
    first = bool(trial.episode) and not cycle.track.incumbent.workflow
    return first or trial.result == work.TRIAL_RESULT_WON
