"""Which candidates a race's next heat tries, from what the champion got wrong."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from massloop.domain.blocks import PREDICTOR, team_size
from massloop.domain.workflow import MAX_NEAREST, MAX_REVERSE_CHOICES
from massloop.method.judging.calibration import Calibration, calibrate
from massloop.method.search.scoring import Point, is_exemplary, point
from massloop.method.search.standings import Candidate, Standings, Traits, heat_tasks
from massloop.method.selection.collection import shows_working
from massloop.method.steps import Asks, exhaust
from massloop.method.task_cycle import TaskCycle
from massloop.v1 import work_pb2 as work
from massloop.v1.results_pb2 import Label
from massloop.v1.work_pb2 import Design, Miss, Variation

FAILURES = 8
"""How many the optimizer reads for one instruction."""
_TRAJECTORIES = 12
_TEAMS = {
    "think first": Design(summarise=1),
    "decomposition": Design(decompose=2),
    "vote of three": Design(aggregate=3),
    "review": Design(reflect=1),
}


@dataclass(frozen=True)
class Idea:
    name: str
    """Empty if it may be tried again."""
    parent: str
    traits: Traits
    variation: Variation | None = None
    design: Design | None = None


def ideas(cycle: TaskCycle, standings: Standings) -> list[Idea]:
    """The best idea of each kind, and then the second best."""
    if (champion := standings.champion) is None:
        return [Idea("", "", Traits(), design=Design())]
    seen = _seen(cycle, standings, champion)
    if all(each.value == 1 for each in seen):
        return []
    views, *kinds = [
        [
            idea
            for idea in kind(cycle, standings, champion, seen)
            if idea.name not in standings.tried
        ]
        for kind in (_views, _exemplars, _rewordings, _combinations, _teams)
    ]
    if champion.traits.views:
        return views[: standings.places]
    turns = [kind[turn] for turn in range(3) for kind in kinds if turn < len(kind)]
    if standings.cannot_reword:
        turns.sort(key=lambda idea: idea.traits.instruction < 0)
    if _is_last_call_for_teams(cycle, standings):
        blocks = _blocks(cycle, standings, champion)
        turns = blocks + [idea for idea in turns if idea not in blocks]
    return (views + turns)[: standings.places]


def _is_last_call_for_teams(cycle: TaskCycle, standings: Standings) -> bool:
    """At one a heat, a race that one agent has stopped gaining in would end with most untried.

    Choices have their views instead, and a budget that is short is better spent on one agent.
    """
    race = cycle.search.race
    may_end = standings.heat >= race.heats or standings.idle + 1 >= race.patience
    has_room = standings.heat > 1 and standings.places == race.candidates
    return may_end and has_room and not (_has_choices(cycle) or cycle.settings.agent)


def _labels(cycle: TaskCycle) -> Mapping[str, Label]:
    released = cycle.generation.labels if cycle.settings.signal == "auto" else None
    return released.labels if released else {}


def _has_choices(cycle: TaskCycle) -> bool:
    """As far as the labels, or else the judge's test, have shown."""
    if labels := _labels(cycle):
        return all(label.complete for label in labels.values())
    return cycle.generation.rates


def calibrate_if_due(cycle: TaskCycle, standings: Standings) -> Asks[Calibration]:
    """Labels make good exemplars, so with them views are only for where those did not help."""
    due = _has_choices(cycle) and not cycle.settings.agent
    if _labels(cycle):
        helped = standings.champion is not None and standings.champion.traits.exemplars
        due = due and standings.heat > 1 and not helped
    return (
        (yield from calibrate(cycle, "executor")) if due and standings.champion else Calibration()
    )


def _views(
    cycle: TaskCycle, standings: Standings, champion: Candidate, seen: list[Point]
) -> Iterator[Idea]:
    """Each view alone is raced too, so a team that wins has beaten its own members."""
    found = exhaust(calibrate_if_due(cycle, standings))[1]
    if not (found and found.likelihoods):
        return
    chains = [["forward"], *[["forward", "reverse"]] * (cycle.search.max_agents > 1)]
    for views in chains + [["reverse"]] * (found.choices <= MAX_REVERSE_CHOICES):
        bias = found.bias if "forward" in views else ()
        variation = Variation(kind=work.VARIATION_KIND_VIEWS, views=views, bias=bias)
        traits = Traits(views=True, team=len(views) > 1)
        yield Idea(" and ".join(views), champion.workflow, traits, variation)


def _seen(cycle: TaskCycle, standings: Standings, candidate: Candidate) -> list[Point]:
    """Its earlier results. Those on which this heat begins come last, lest they be fitted."""
    tasks, workflow = reversed(heat_tasks(cycle, standings.heat)), candidate.workflow
    played = set(candidate.met)
    found = (exhaust(point(cycle.on(t), workflow, workflow))[1] for t in tasks if t.id in played)
    return [each for each in found if each and not each.rollout.image_error]


def _failures(cycle: TaskCycle, seen: list[Point]) -> list[Miss]:
    """The worse half of what is not perfect goes first."""
    imperfect = sorted(
        (each for each in seen if each.value != 1 and not each.rollout.episode.refusal),
        key=lambda each: each.value > 0.5,
    )
    return [
        Miss(
            task_id=task.id,
            task=task.task,
            episode=rollout.episode.episode,
            grade=rollout.inspection.grade if rollout.inspection and cycle.on(task).graded else "",
        )
        for task, rollout, *_ in imperfect[:FAILURES]
    ]


def _with(candidate: Candidate, **traits: int) -> Traits:
    return candidate.traits.model_copy(update=traits)


def _exemplars(
    cycle: TaskCycle, standings: Standings, champion: Candidate, seen: list[Point]
) -> Iterator[Idea]:
    first, traits = cycle.search.race.exemplars, champion.traits
    released = cycle.generation.labels if cycle.settings.signal == "auto" else None
    labels, examples = (released.labels, released.examples) if released else ({}, "")
    outside = cycle.settings.agent  # Its prompt is one text, for every task.
    if not first or (outside and not cycle.task.text):
        return

    def idea(name: str, variation: Variation) -> Idea:
        nearest = variation.kind == work.VARIATION_KIND_NEAREST_EXEMPLARS
        changed = _with(champion, exemplars=variation.count, nearest=nearest)
        return Idea(name, champion.workflow, changed, variation)

    def nearest(count: int) -> Idea:
        kind = work.VARIATION_KIND_NEAREST_EXEMPLARS
        return idea(f"nearest {count}", Variation(kind=kind, count=count, examples=examples))

    # Fixed exemplars are drawn again for as long as they have been what works.
    draw = champion.number if traits.exemplars and not traits.nearest else ""
    good = [each.rollout for each in seen if is_exemplary(cycle, each.rollout)][:_TRAJECTORIES]
    own = Variation(kind=work.VARIATION_KIND_OWN_EXEMPLARS, count=first)
    own.trajectories.extend(rollout.episode.trajectory for rollout in good)
    known = [(each.rollout, labels[each.task.id]) for each in seen if each.task.id in labels]
    reasons = 2 * sum(shows_working(*pair) for pair in known) > len(known)
    if good and (reasons or not examples) and not outside:
        yield idea(f"own {draw}", own)
    if not examples:
        return
    counts = (2 * traits.exemplars, traits.exemplars // 2) if traits.nearest else (first,)
    most = 0 if outside else min(MAX_NEAREST, len(labels))
    yield from (nearest(count) for count in counts if 0 < count <= most)
    kind, failures = work.VARIATION_KIND_LABELLED_EXEMPLARS, _failures(cycle, seen)
    yield idea(
        f"labelled {draw}", Variation(kind=kind, count=first, examples=examples, failures=failures)
    )


def _rewordings(
    cycle: TaskCycle, standings: Standings, champion: Candidate, seen: list[Point]
) -> Iterator[Idea]:
    rivals = [
        each.workflow
        for each in standings.front
        if each.traits.instruction not in (0, champion.traits.instruction)
    ]
    failures = _failures(cycle, seen)
    # The second reads other failures, or the instruction of a candidate that misses other tasks.
    others = _failures(cycle, [each for each in seen if each.task.id not in _ids(failures)])
    for turn, (read, shown) in enumerate([(failures, []), (others or failures, rivals[:1])]):
        kind = work.VARIATION_KIND_REWORD
        turn *= standings.heat
        variation = Variation(kind=kind, failures=read, others=shown, turn=turn)
        yield Idea("", champion.workflow, _with(champion, instruction=-1), variation)


def _ids(failures: list[Miss]) -> set[str]:
    return {failure.task_id for failure in failures}


def _combinations(
    cycle: TaskCycle, standings: Standings, champion: Candidate, seen: list[Point]
) -> Iterator[Idea]:
    """What helped another line of descent, grafted on the champion."""
    ours = champion.traits
    for other in standings.front:
        theirs = other.traits
        if other.gain <= 0 or theirs.views or other.workflow == champion.parent:
            continue
        if theirs.instruction not in (0, ours.instruction):
            kind = work.VARIATION_KIND_TAKE_INSTRUCTION
            traits = _with(champion, instruction=theirs.instruction)
        elif theirs.exemplars and not ours.exemplars:
            kind = work.VARIATION_KIND_TAKE_EXEMPLARS
            traits = _with(champion, exemplars=theirs.exemplars, nearest=theirs.nearest)
        else:
            continue
        variation = Variation(kind=kind, others=[other.workflow])
        yield Idea(f"from {other.number}", champion.workflow, traits, variation)


def _teams(
    cycle: TaskCycle, standings: Standings, champion: Candidate, seen: list[Point]
) -> Iterator[Idea]:
    """They cost several calls a task, so they wait until one agent has been tuned."""
    if standings.heat < 2 or cycle.settings.agent:
        return
    traits, most = _with(champion, team=True), cycle.search.max_agents
    voters = [each for each in standings.front if not (each.traits.team or each.traits.views)][:2]
    may_vote = len(voters) == 2 and most > 3 and not champion.traits.team
    if may_vote and _would_outvote(cycle, standings, seen, voters):
        variation = Variation(kind=work.VARIATION_KIND_VOTE, others=[v.workflow for v in voters])
        name = f"vote of {champion.number}, {voters[0].number} and {voters[1].number}"
        yield Idea(name, champion.workflow, traits, variation)
    yield from _blocks(cycle, standings, champion)[:1]


def _blocks(cycle: TaskCycle, standings: Standings, champion: Candidate) -> list[Idea]:
    """The untried teams around the champion's solver. On free answers, one may replace another."""
    found, traits, choices = [], _with(champion, team=True), _has_choices(cycle)
    for name, blocks in _TEAMS.items():
        suits = not (choices and (blocks.decompose or champion.traits.team))
        if suits and name not in standings.tried and team_size(blocks) <= cycle.search.max_agents:
            design = Design(prompts={PREDICTOR: champion.workflow})
            design.MergeFrom(blocks)
            found.append(Idea(name, champion.workflow, traits, design=design))
    return found


def _would_outvote(
    cycle: TaskCycle, standings: Standings, seen: list[Point], voters: list[Candidate]
) -> bool:
    """Whether the middle of the three scores beats the champion's, on the tasks that all met."""
    a, b = ({p.task.id: p.value for p in _seen(cycle, standings, voter)} for voter in voters)
    met = [(p.value, a[p.task.id], b[p.task.id]) for p in seen if p.task.id in a.keys() & b.keys()]
    return math.fsum(sorted(three)[1] - three[0] for three in met) > 0
