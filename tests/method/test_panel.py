"""Which ways of judging a run comes to trust."""

import random

import pytest

from massloop.v1 import results_pb2 as results
from massloop.v1.work_pb2 import DAMAGE_LENGTHENED, DAMAGE_MISTAKE
from tests.support.graded import FIRST
from tests.support.scripted_world import scripted
from tests.support.world import World, task

ALL = ["compare", "solve", "reverse", "criteria", "agree"]


def with_skill(skill, choices=3, likelihoods=True, **judge):
    """`skill` has each way's accuracy and the size of its margin. The others always say A."""

    def answer(work):
        if work.HasField("likelihood"):
            scores = [-1 - int(work.task_id[1:]) % 2, -2, -3][: choices * likelihoods]
            return results.ChoicesScored(choices=choices, shared=True, likelihoods=scores)
        if work.verdict.damage in (0, DAMAGE_LENGTHENED):
            return scripted()(work)
        margins, dice = dict.fromkeys(work.verdict.panel.weights, 1), random.Random(work.seed)
        for way in sorted(margins.keys() & skill.keys()):
            accuracy, size = skill[way]
            margins[way] = size if (dice.random() < accuracy) == bool(work.verdict.a) else -size
        return results.VerdictReached(winner=results.WINNER_A, margins=margins)

    world = World(
        [task(f"t{number}", workflow=FIRST, text=True) for number in range(8)],
        answer,
        generations=1,
        search={"strategy": "race", "race": {"heats": 1}},
        judge={"tests": 1, "ways": ALL, **judge},
        collection={"against_bare": "skip"},
    ).finish()
    pairs = [work.verdict for work in world.work().values() if work.verdict.damage]
    pairs = [pair for pair in pairs if pair.damage != DAMAGE_LENGTHENED]
    return world, world.payloads("judge_tested")[0], pairs


def test_ways_that_pass_are_weighed_by_their_accuracy_whatever_their_scale():
    world, found, pairs = with_skill({"solve": (1, 10), "reverse": (1, 0.5)})
    assert dict(found.panel.weights) == {"solve": 0.2197, "reverse": 4.3944}
    assert (found.heeds_judge, found.rates, found.panel.bias) == (True, True, [-1.5, -2, -3])
    assert [pair.damage for pair in pairs] == [DAMAGE_MISTAKE] * 8
    assert sum(bool(pair.a) for pair in pairs) == 4
    judge = world.status.judge
    assert (judge.accuracy, judge.ways["compare"].accuracy) == (1, 0.5)
    later = [w.verdict for w in world.work().values() if w.verdict.a and not w.verdict.damage]
    assert later
    assert all(each.panel == found.panel for each in later)


def test_a_way_at_chance_is_dropped_while_a_doubtful_one_gets_more_pairs():
    _, found, pairs = with_skill({"solve": (1, 1), "reverse": (0.8, 1)})
    assert found.panel.weights["solve"] > found.panel.weights["reverse"] > 0
    assert {tuple(sorted(pair.panel.weights)) for pair in pairs[8:]} == {("reverse", "solve")}


def test_a_judge_with_no_way_above_chance_is_not_heeded():
    world, found, _ = with_skill({})
    assert (found.heeds_judge, found.rates, found.HasField("panel")) == (False, False, False)
    assert "judge_at_chance" in [warning.code for warning in world.status.warnings]


@pytest.mark.parametrize(
    ("options", "tried"),
    [
        ({"rubric": "Be brief."}, {"compare", "criteria"}),
        ({"likelihoods": False}, {"compare", "criteria", "solve", "agree"}),
        ({}, {"compare", "criteria", "solve", "reverse"}),
        ({"choices": 0}, {"compare", "criteria", "solve", "agree"}),
    ],
)
def test_only_ways_that_can_serve_are_tried(options, tried):
    assert {way for pair in with_skill({}, **options)[2] for way in pair.panel.weights} == tried


def test_a_way_that_goes_by_the_answer_gets_no_credit_for_spotting_noise():
    _, found, pairs = with_skill({"compare": (1, 1)}, choices=0)
    damaged = [pair for pair in pairs if pair.damage != DAMAGE_MISTAKE]
    assert {way for pair in damaged for way in pair.panel.weights} == {"compare", "criteria"}
    assert (len(damaged), list(found.panel.weights), found.rates) == (4, ["compare"], False)


def test_on_free_answers_a_way_that_reads_the_reply_keeps_its_place_if_it_passes():
    by_result = {"solve": (1, 1), "agree": (1, 1)}
    assert set(with_skill(by_result, choices=0)[1].panel.weights) == {"solve", "agree"}
    _, found, _ = with_skill(by_result | {"compare": (0.8, 1)}, choices=0)
    assert set(found.panel.weights) == {"compare", "solve"}
