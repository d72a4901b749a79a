"""Pooled evidence: build on the workflow that all verdicts together rate best.

A workflow's quality is taken to be its parent's plus noise, and an episode's its workflow's plus as
much. Each new episode meets several earlier ones. The leader is adopted only at the end, and only
if it is still ahead of the incumbent after a second run.
"""

from dataclasses import dataclass, field
from itertools import pairwise

from massloop.domain.settings import SearchSettings
from massloop.method.judging.contest import SHARE, contest
from massloop.method.search.incumbent import Incumbent
from massloop.method.search.pool import Candidate, Pool
from massloop.method.search.proposals import admit, clear, executed, propose
from massloop.method.search.strategy import Effort, Round
from massloop.method.steps import Asks
from massloop.method.task_cycle import TaskCycle
from massloop.state.task_state import Rollout
from massloop.v1.results_pb2 import EpisodeFinished
from massloop.v1.work_pb2 import Feedback

POOL = 8
"""How many workflows stay in the running, which bounds the cost of a round."""
SECOND_RUNS = 2
"""A leader that is disqualified or rejected leaves one more try to the next."""


@dataclass
class _Tried:
    trial: Feedback
    candidate: Candidate | None = None
    """None if it is out of the running."""
    shares: dict[str, float] = field(default_factory=dict)
    """What its episode won, by opponent."""


class Pooled:
    shared = False

    def is_over(self, cycle: TaskCycle) -> bool:
        track = cycle.track
        if len(track.history) <= cycle.search.iterations:
            return False
        if not track.incumbent.workflow:
            return True
        pool = _pool(cycle)
        return pool.second_runs >= SECOND_RUNS or pool.ranked()[0] == track.incumbent.workflow

    def effort(self, settings: SearchSettings, tasks: int) -> Effort:
        trials = settings.iterations + min(settings.iterations, SECOND_RUNS)
        verdicts = sum(min(earlier, settings.opponents) for earlier in range(1, trials + 1))
        siblings = settings.iterations * (settings.width > 1)
        return Effort(1 + trials, verdicts + siblings, settings.iterations)

    def next_round(self, cycle: TaskCycle) -> Asks[Round]:
        if not cycle.track.incumbent.workflow:
            return Incumbent().next_round(cycle)
        if len(cycle.track.history) <= cycle.search.iterations:
            return _explore(cycle, _pool(cycle))
        return _confirm(cycle, _pool(cycle))


def _pool(cycle: TaskCycle) -> Pool:
    if cycle.track.notes:
        return Pool.model_validate_json(cycle.track.notes)
    pool, first = Pool(), cycle.track.incumbent
    pool.enter(first.workflow, "", Candidate(episode=first.episode))
    return pool


def _explore(cycle: TaskCycle, pool: Pool) -> Asks[Round]:
    track, leader, start = cycle.track, pool.ranked()[0], len(cycle.track.history)
    numbers = range(start, min(start + cycle.search.width, cycle.search.iterations + 1))
    # Only a workflow that a person would let stand can vouch for an edit of itself.
    before = leader if pool.candidates[leader].cleared else track.incumbent.workflow
    opponents = pool.opponents(leader)[: cycle.search.opponents]
    proposals = []
    for number in numbers:
        proposals.append((yield from propose(cycle, f"proposal-{number}", number, leader)))

    seen, results = executed(cycle), list[_Tried | None]()
    for number, proposed in zip(numbers, proposals, strict=True):
        if proposed is None:
            return None  # Until it has come, a later one may be its duplicate.
        label = f"proposal-{number}"
        admission = yield from admit(cycle, label, before, proposed, seen)
        seen.add(proposed.workflow)
        tried = _Tried(admission.refusal) if admission and admission.refusal else None
        if admission and not admission.refusal:
            tried = yield from _meet(cycle, f"trial-{number}", proposed.workflow, opponents)
            if tried and tried.candidate:
                tried.candidate.proposal, tried.candidate.cleared = label, admission.cleared
        if tried:
            tried.trial.iteration, tried.trial.proposal_id = number, cycle.id(label)
        results.append(tried)
    closed = [tried for tried in results if tried]
    if len(closed) < len(results) or not (yield from _meet_siblings(cycle, closed)):
        return None

    for tried in closed:
        tried.trial.parent = leader
        if tried.candidate:
            pool.enter(tried.trial.workflow, leader, tried.candidate)
            pool.learn(tried.trial.episode_id, tried.shares)
    for tried in closed:
        if tried.candidate:
            tried.trial.score = pool.belief.mean(tried.trial.workflow)
    # A fork may add iterations after the second runs, and what those find gets its own.
    incumbent, pool.second_runs = track.incumbent, 0
    notes = pool.notes([*pool.ranked()[:POOL], incumbent.workflow])
    trials = [tried.trial for tried in closed]
    return Round(trials, incumbent.workflow, incumbent.episode, track.reusable, notes=notes)


def _confirm(cycle: TaskCycle, pool: Pool) -> Asks[Round]:
    track, leader, number = cycle.track, pool.ranked()[0], len(cycle.track.history)
    incumbent, candidate = track.incumbent, pool.candidates[leader]
    opponents = pool.opponents(incumbent.workflow, but=leader)[: cycle.search.opponents]
    tried = yield from _run_again(cycle, f"again-{number}", leader, candidate, opponents)
    if tried is None:
        return None
    trial, struck = tried.trial, tried.candidate is None
    trial.iteration, trial.parent, trial.again = number, incumbent.workflow, True
    trial.proposal_id = cycle.id(candidate.proposal)
    if not struck:
        pool.belief.add(trial.episode_id, leader)
        pool.learn(tried.trial.episode_id, tried.shares)
        trial.score = pool.belief.mean(leader)
    ahead = not struck and trial.score > pool.belief.mean(incumbent.workflow)
    if ahead and not candidate.cleared:
        episodes = (trial.episode_id, incumbent.episode)
        admission = yield from clear(
            cycle, candidate.proposal, incumbent.workflow, leader, episodes
        )
        if admission is None:
            return None
        if refusal := admission.refusal:
            trial.result, trial.problem, struck = refusal.result, refusal.problem, True

    if ahead and not struck:
        notes = pool.notes([leader])
        return Round([trial], leader, trial.episode_id, [trial.episode_id], notes=notes)
    pool.second_runs = pool.second_runs + 1 if struck else SECOND_RUNS
    notes = pool.notes([name for name in pool.candidates if name != leader])
    return Round([trial], incumbent.workflow, incumbent.episode, track.reusable, notes=notes)


def _run_again(
    cycle: TaskCycle, label: str, leader: str, candidate: Candidate, opponents: list[str]
) -> Asks[_Tried]:
    """If the gate has moved to before_trial since its first run, a second needs consent first."""
    asked = cycle.id(candidate.proposal) in cycle.track.changes
    gated = asked or cycle.run.mandate.gate == "before_trial"
    if gated and not candidate.cleared and not cycle.result(label, EpisodeFinished):
        incumbent = cycle.track.incumbent
        episodes = (candidate.episode, incumbent.episode)
        admission = yield from clear(
            cycle, candidate.proposal, incumbent.workflow, leader, episodes
        )
        if admission is None:
            return None
        if admission.refusal:
            return _Tried(admission.refusal)
    return (yield from _meet(cycle, label, leader, opponents))


def _meet(cycle: TaskCycle, label: str, workflow: str, opponents: list[str]) -> Asks[_Tried]:
    """Execute a workflow, and set its episode against each opponent. The first gives the result."""
    rollout: Rollout | None = yield from cycle.play(label, workflow)
    if rollout is None:
        return None
    meetings = []
    for place, opponent in enumerate(opponents, 1):
        name = f"{label}-verdict" + (f"-{place}" if place > 1 else "")
        meetings.append((yield from contest(cycle, name, rollout, cycle.played(opponent))))
    trial = meetings[0]
    if trial is None or None in meetings:
        return None
    trial.workflow, trial.episode, trial.episode_id = workflow, rollout.episode.episode, rollout.id
    if rollout.disqualified or rollout.skipped:
        return _Tried(trial)
    shares = {
        opponent: SHARE[meeting.result]
        for opponent, meeting in zip(opponents, meetings, strict=True)
        if meeting and meeting.result in SHARE
    }
    return _Tried(trial, Candidate(episode=rollout.id), shares)


def _meet_siblings(cycle: TaskCycle, tried: list[_Tried]) -> Asks[bool]:
    """The next leader is likely one of a round's episodes, so each meets the one before it."""
    meetings = []
    for earlier, later in pairwise(one for one in tried if one.candidate):
        ours, theirs = later.trial.episode_id, earlier.trial.episode_id
        label = f"trial-{later.trial.iteration}-verdict-0"
        meeting = yield from contest(cycle, label, cycle.played(ours), cycle.played(theirs))
        if meeting and meeting.result in SHARE:
            later.shares[theirs] = SHARE[meeting.result]
        meetings.append(meeting)
    return None not in meetings
