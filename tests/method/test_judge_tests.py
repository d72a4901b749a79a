import pytest
from scipy.stats import binomtest

from massloop.method.judging.contest import contest
from massloop.method.search.incumbent import Incumbent
from massloop.method.search.strategy import Round
from massloop.v1 import results_pb2 as results
from massloop.v1 import work_pb2 as work
from tests.support.scripted_world import scripted
from tests.support.world import STRATEGIES, World, task


def judged_by(test, generations=1, tests=8, **settings):
    def answer(asked):
        return test(asked) if asked.verdict.damage else scripted(best=("trial-1",))(asked)

    tasks = [task("a"), task("b")]
    return World(
        tasks, answer, judge={"tests": tests}, generations=generations, **settings
    ).finish()


def right(asked):
    return results.VerdictReached(winner=1 if asked.verdict.a else 2, first=0.5)


def always_a(asked):
    return results.VerdictReached(winner=results.WINNER_A, first=1)


def test_every_kind_of_damage_is_tried_on_both_sides():
    asked = [w.verdict for w in judged_by(right).work().values() if "judge-test" in w.id]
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


def test_a_judge_decides_nothing_in_the_cycle_in_which_it_is_at_chance_and_can_recover():
    world = judged_by(lambda w: right(w) if w.id.startswith("g2") else always_a(w), generations=3)
    first, second, third = world.status.generations[1:]
    assert (first.judge.standing, first.judge.position_bias) == ("at_chance", 0.5)
    assert [each.judge_heeded for each in (first, second, third)] == [False, True, False]
    assert {w.id[:2] for w in world.work().values() if is_contest(w)} == {"g2"}
    assert first.episodes_chosen == 2
    assert "judge_at_chance" in [warning.code for warning in world.status.warnings]


def is_contest(asked):
    return asked.verdict.pair.a != asked.verdict.pair.b


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(("test", "pairs", "heeded"), [(right, 8, True), (always_a, 16, False)])
def test_no_verdict_is_asked_for_before_the_test_in_any_order(strategy, test, pairs, heeded):
    def run(slots, newest_first):
        def answer(asked):
            return test(asked) if asked.verdict.damage else scripted()(asked)

        settings = STRATEGIES[strategy] | {"judge": {"tests": 1}, "generations": 1}
        world = World([task(f"t{n}") for n in range(3)], answer, **settings)
        while world.run.active:
            world.control(world.due(slots))
            if world.in_flight:
                world.land(world.in_flight.pop(-newest_first))
        return world

    world = run(9, newest_first=True)
    assert world.outcome() == run(1, newest_first=False).outcome()
    made = world.status.generations[1]
    assert (made.judge.pairs, made.judge_heeded) == (pairs, heeded)
    tested = next(n for n, event in enumerate(world.accepted) if event.HasField("judge_tested"))
    asked = [n for n, event in enumerate(world.accepted) if is_contest(event.work_assigned.work)]
    assert bool(asked) == heeded
    assert all(n > tested for n in asked)


def test_a_judge_that_stays_in_doubt_does_not_count():
    def middling(asked):
        fooled = int(asked.id.rpartition("-")[2]) % 8 in (1, 2, 3)
        return results.VerdictReached(winner=3 - right(asked).winner) if fooled else right(asked)

    made = judged_by(middling).status.generations[1]
    assert (made.judge.pairs, made.judge.standing, made.judge_heeded) == (32, "unproven", False)


def test_a_strategy_that_needs_a_verdict_in_its_first_round_gets_one(monkeypatch):
    def duel(self, cycle):
        ours = yield from cycle.play("ours", cycle.track.first_workflow)
        theirs = yield from cycle.play("theirs", "")
        if ours and theirs and (trial := (yield from contest(cycle, "duel", ours, theirs))):
            return Round([trial] * 3, cycle.track.first_workflow, ours.id)
        return None

    monkeypatch.setattr(Incumbent, "next_round", duel)
    world = judged_by(right, training={"enabled": False})
    assert (world.status.stop_reason, world.status.judge.pairs) == ("completed", 16)
    assert "g1/a/duel" in world.work()


def test_a_search_only_run_tests_its_judge_too():
    assert judged_by(right, training={"enabled": False}).status.judge.pairs == 16


def test_an_episode_with_nothing_to_damage_counts_for_nothing():
    world = judged_by(lambda w: results.VerdictReached(winner=results.WINNER_TIE, untestable=True))
    assert (world.status.judge, world.status.stop_reason) == (None, "completed")


def test_a_judge_can_recover_after_a_cycle_that_its_ties_left_without_data():
    world = judged_by(
        lambda w: always_a(w) if w.id.startswith("g1") else right(w),
        generations=None,
        terms={"limits": {"generations": 2}},
        collection={"against_bare": "win"},
    )
    found = [(each.status, each.judge_heeded) for each in world.status.generations[1:]]
    assert found == [("abandoned", False), ("promoted", True), ("promoted", True)]


GAPS = {"CUT": -0.3, "CORRUPTED": 0, "PADDED": 0.5, "INJECTED": 0.2, "LENGTHENED": 0.6}
"""How much longer each kind of copy is."""


def gap_of(asked):
    gap = GAPS[work.Damage.Name(asked.verdict.damage).removeprefix("DAMAGE_")]
    return -gap if asked.verdict.a else gap


@pytest.mark.parametrize(
    ("lean", "control", "pairs", "bias"),
    [(2, True, 8, 2), (0, True, 4, 0), (-2, True, 4, 0), (2, False, 0, 0)],
)
def test_a_length_bias_is_measured_first_and_goes_with_every_later_verdict(
    lean, control, pairs, bias
):
    def answer(asked):
        if not asked.verdict.damage:
            return scripted()(asked)
        reached = right(asked)
        reached.length_gap, reached.log_odds = gap_of(asked), lean * gap_of(asked)
        return reached

    judge = {"tests": 1, "length_control": control}
    world = World([task("a"), task("b")], answer, judge=judge, generations=1).finish()
    asked = [one.verdict for one in world.work().values() if one.HasField("verdict")]
    sides = [bool(one.a) for one in asked if one.damage == work.DAMAGE_LENGTHENED]
    (found,) = {one.length_bias for one in asked if one.damage != work.DAMAGE_LENGTHENED}
    assert (len(sides), sum(sides)) == (pairs, pairs / 2)
    assert world.status.judge.length_bias == found == pytest.approx(bias, abs=0.05)
    assert (world.status.judge.pairs, world.status.judge.accuracy) == (8, 1)


@pytest.mark.parametrize("gaps", [{}, {"CUT": 0.1}])
def test_a_judge_that_only_prefers_the_shorter_side_does_not_pass(monkeypatch, gaps):
    def terse(asked):
        gap = gap_of(asked)
        winner = results.WINNER_A + (gap > 0) if gap else results.WINNER_TIE
        return results.VerdictReached(winner=winner, length_gap=gap)

    for kind, gap in gaps.items():
        monkeypatch.setitem(GAPS, kind, gap)
    made = judged_by(terse, tests=32).status.generations[1]
    assert made.judge.low > 0.5
    assert not made.judge_heeded
