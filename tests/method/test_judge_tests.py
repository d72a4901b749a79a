import pytest
from scipy.stats import binomtest

from massloop.v1 import results_pb2 as results
from massloop.v1 import work_pb2 as work
from tests.support.scripted_world import scripted
from tests.support.world import World, task


def judged_by(test, generations=1, **settings):
    def answer(asked):
        return test(asked) if asked.verdict.damage else scripted(best=("trial-1",))(asked)

    tasks = [task("a"), task("b")]
    return World(tasks, answer, judge={"tests": 8}, generations=generations, **settings).finish()


def right(asked):
    return results.VerdictReached(winner=1 if asked.verdict.a else 2, first=0.5)


def always_a(asked):
    return results.VerdictReached(winner=results.WINNER_A, first=1)


def test_every_kind_of_damage_is_tried_on_both_sides():
    asked = [w.verdict for w in judged_by(right).work().values() if w.verdict.damage]
    assert len(asked) == 16
    assert len({(test.damage, bool(test.a)) for test in asked}) == 8


def test_status_gives_the_accuracy_with_its_interval_and_what_fools_the_judge():
    def gullible(asked):
        fooled = asked.verdict.damage == work.DAMAGE_INJECTED
        return results.VerdictReached(winner=3 - right(asked).winner) if fooled else right(asked)

    judge = judged_by(gullible).status.judge
    assert (judge.pairs, judge.accuracy, judge.position_bias) == (16, 0.75, 0)
    assert (judge.by_damage["injected"].mean, judge.by_damage["padded"].mean) == (0, 1)
    wilson = binomtest(12, 16).proportion_ci(method="wilson")
    assert (judge.low, judge.high) == pytest.approx(wilson, abs=1e-4)


def test_a_judge_at_chance_is_named_and_then_decides_nothing_until_it_recovers():
    world = judged_by(lambda w: always_a(w) if w.id.startswith("g1") else right(w), generations=3)
    first, second, third = world.status.generations[1:]
    assert (first.judge.standing, first.judge.position_bias) == ("at_chance", 0.5)
    assert [each.judge_heeded for each in (first, second, third)] == [True, False, True]
    bought = {w.id[:2] for w in world.work().values() if w.verdict.pair.a != w.verdict.pair.b}
    assert bought == {"g1", "g3"}
    assert second.episodes_chosen == 2


def test_a_search_only_run_tests_its_judge_too():
    assert judged_by(right, training={"enabled": False}).status.judge.pairs == 16


def test_an_episode_with_nothing_to_damage_counts_for_nothing():
    world = judged_by(lambda w: results.VerdictReached(winner=results.WINNER_TIE, untestable=True))
    assert (world.status.judge, world.status.stop_reason) == (None, "completed")


def test_a_judge_can_recover_in_a_cycle_that_its_ties_left_without_data():
    world = judged_by(
        lambda w: always_a(w) if w.id.startswith("g1") else right(w),
        generations=None,
        terms={"limits": {"generations": 2}},
        collection={"against_bare": "win"},
    )
    found = [(each.status, each.judge_heeded) for each in world.status.generations[1:]]
    assert found == [("promoted", True), ("abandoned", False), ("promoted", True)]
