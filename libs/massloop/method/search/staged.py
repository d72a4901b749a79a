"""Staged search (Zhou et al.): the predictor's prompts, each block's, the topology, all prompts.

`stages.py` says what a round tries. Here each of those is compiled, admitted and scored, and kept
if it scores above the best of its line.
"""

from massloop.domain.blocks import PREDICTOR
from massloop.domain.settings import SearchSettings
from massloop.method.search.proposals import admit, clear, executed, propose
from massloop.method.search.scoring import is_exemplary, score, scoring_tasks
from massloop.method.search.stages import TEAM, Bid, Entry, Stand, advance, bids
from massloop.method.search.strategy import Effort, Round
from massloop.method.steps import Asks
from massloop.method.task_cycle import TaskCycle
from massloop.v1 import work_pb2 as work
from massloop.v1.work_pb2 import Feedback

_TRAJECTORIES = 12
"""How many of a workflow's best episodes exemplars are drawn from."""


class Staged:
    shared = True

    def is_over(self, cycle: TaskCycle) -> bool:
        lost_its_place = cycle.track.rounds and not cycle.track.notes
        return bool(lost_its_place) or _stand(cycle).step == "over"

    def effort(self, settings: SearchSettings, tasks: int) -> Effort:
        staged = settings.staged
        once = (1 + staged.rounds) * (1 + len(staged.blocks))
        repeated = staged.topologies + staged.rounds
        episodes = min(tasks, staged.tasks) * (once + (1 + repeated) * staged.repeats)
        return Effort(episodes, episodes * (staged.score == "judge"), once + repeated)

    def next_round(self, cycle: TaskCycle) -> Asks[Round]:
        stand = _stand(cycle)
        trials = yield from _score_bids(cycle, stand)
        if trials is None or not (yield from _choose(cycle, stand)):
            return None
        stage, best = "blocks" if stand.step == "forms" else stand.step, stand.incumbent
        if best is None:
            return Round(trials, "", "", notes=Stand(step="over").model_dump_json(), stage=stage)
        stand.baseline = stand.baseline or best.workflow
        advance(cycle, stand)
        notes = stand.model_dump_json()
        return Round(
            trials, best.workflow, best.episode, notes=notes, stage=stage, score=best.score
        )


def _stand(cycle: TaskCycle) -> Stand:
    return Stand.model_validate_json(cycle.track.notes or "{}")


def _repeats(cycle: TaskCycle, stand: Stand) -> int:
    return cycle.search.staged.repeats if stand.whole else 1


def _score_bids(cycle: TaskCycle, stand: Stand) -> Asks[list[Feedback]]:
    offers, results = list(bids(cycle, stand)), []
    for number, bid in enumerate(offers, len(cycle.track.history)):
        results.append((yield from _try(cycle, stand, number, bid)))
    if stand.step == "topology" and stand.incumbent:
        # The best of the first stage competes with the teams, on as many episodes as they have.
        workflow, repeats = stand.incumbent.workflow, _repeats(cycle, stand)
        again = yield from score(cycle, scoring_tasks(cycle), workflow, stand.baseline, repeats)
        if again is None:
            return None
        stand.incumbent.score = again.score
        stand.best[TEAM] = stand.incumbent
    closed = [result for result in results if result]
    if len(closed) < len(offers):
        return None

    before = dict(stand.best)
    for bid, (trial, entry) in zip(offers, closed, strict=True):
        if entry is None:
            continue
        if rival := before.get(bid.line) or before.get(PREDICTOR):
            trial.parent, trial.result = rival.workflow, work.TRIAL_RESULT_TIED
            if entry.score != rival.score:
                won = entry.score > rival.score
                trial.result = work.TRIAL_RESULT_WON if won else work.TRIAL_RESULT_LOST
        if bid.line not in stand.best or entry.score > stand.best[bid.line].score:
            stand.best[bid.line] = entry
    return [trial for trial, _ in closed]


def _try(
    cycle: TaskCycle, stand: Stand, number: int, bid: Bid
) -> Asks[tuple[Feedback, Entry | None]]:
    label, before = f"proposal-{number}", _in_force(cycle)
    proposed = yield from propose(cycle, label, number, before, design=bid.design)
    if proposed is None:
        return None
    # A sampled team may be a block's smallest form again, and then gets the episodes that it lacks.
    tried = () if stand.step == "topology" else executed(cycle)
    admission = yield from admit(cycle, label, before, proposed, tried)
    if admission is None:
        return None
    trial = admission.refusal or Feedback(result=work.TRIAL_RESULT_FIRST)
    trial.iteration, trial.proposal_id = number, cycle.id(label)
    if admission.refusal:
        return trial, None

    workflow, baseline = proposed.workflow, stand.baseline or proposed.workflow
    scored = yield from score(
        cycle, scoring_tasks(cycle), workflow, baseline, _repeats(cycle, stand)
    )
    if scored is None:
        return None
    # The optimizer has most to learn from the worst episode.
    worst = scored.episodes[-1]
    trial.workflow, trial.score = workflow, scored.score
    trial.episode, trial.episode_id = worst.episode.episode, worst.id
    if stand.incumbent and not scored.sound:
        trial.result = scored.fault
        return trial, None
    fit = [one.episode.trajectory for one in scored.episodes if is_exemplary(cycle, one)]
    return trial, Entry(
        workflow=workflow,
        sizes=bid.sizes,
        score=scored.score,
        episode=scored.episodes[0].id,
        trajectories=fit[:_TRAJECTORIES],
        proposal=label,
        cleared=admission.cleared,
    )


def _choose(cycle: TaskCycle, stand: Stand) -> Asks[bool]:
    """Make the best that a person lets stand the incumbent. Scores of unlike counts never meet."""
    entries = [entry for line, entry in stand.best.items() if (line == TEAM) == stand.whole]
    for entry in sorted(entries, key=lambda entry: -entry.score):
        if entry.rejected or (stand.incumbent and entry.score <= stand.incumbent.score):
            continue
        if not entry.cleared:
            episodes = (entry.episode, cycle.track.incumbent.episode)
            admission = yield from clear(
                cycle, entry.proposal, _in_force(cycle), entry.workflow, episodes
            )
            if admission is None:
                return None
            entry.rejected = admission.refusal is not None
        if not entry.rejected:
            stand.incumbent = entry
    return True


def _in_force(cycle: TaskCycle) -> str:
    return cycle.track.incumbent.workflow or cycle.track.first_workflow
