"""Cancelling, runs with no last generation, work that kills its replica, and the rank limit."""

import pytest

from massloop.adapters.log.port import MAX_RECORD_BYTES
from massloop.method.decide import decide
from massloop.v1 import events_pb2 as events
from massloop.v1 import results_pb2 as results
from tests.support.scripted_world import killing, scripted
from tests.support.world import World, named, result_of, task

ONE = [task("a")]


def test_a_cancelled_run_calls_off_its_work_and_never_moves_again():
    world = World(ONE)
    world.control(world.due())
    assert not world.land(world.record(events.RunCancelled()))
    assert (world.run.running, world.run.reserved, world.due()) == ({}, 0, [])
    assert world.land(world.in_flight[0]) == "that attempt is over"
    assert "cancelled" in world.resume()
    world.amend(tasks=[task("b")])
    assert (world.status.status, list(world.plan.unassigned())) == ("cancelled", [])


def test_an_endless_run_goes_on_until_its_mandate_stops_it_and_takes_new_tasks():
    world = World(ONE, scripted(), generations=None, terms={"limits": {"generations": 3}}).finish()
    assert (world.status.stop_reason, world.status.serving) == ("mandate_limit", 3)
    world.resume()
    assert (world.finish().status.stop_reason, world.status.serving) == ("mandate_limit", 3)

    world.amend(limits={"generations": 5}, tasks=[task("a"), task("new")])
    world.resume()
    assert (world.finish().status.stop_reason, world.status.serving) == ("mandate_limit", 5)
    assert [len(each.workflows) for each in world.status.generations[1:]] == [1, 1, 1, 2, 2]


def test_an_endless_run_rides_out_a_cycle_with_no_data_but_not_three():
    def answer(asked):
        return scripted(passed=lambda label: int(asked.id.startswith("g2/")))(asked)

    world = World(ONE, answer, generations=None).finish()
    fates = [each.status for each in world.status.generations[1:5]]
    assert fates == ["abandoned", "promoted", "abandoned", "abandoned"]
    assert (world.status.stop_reason, len(world.status.generations)) == ("no_data", 6)


def test_other_tasks_give_a_run_without_data_another_cycle():
    def answer(asked):
        return scripted(passed=lambda label: int(asked.task_id == "b"))(asked)

    world = World(ONE, answer, generations=1).finish()
    world.resume()
    assert world.finish().status.stop_reason == "no_data"
    world.amend(tasks=[task("b")])
    world.resume()
    assert (world.finish().status.stop_reason, world.status.serving) == ("completed", 3)


@pytest.mark.parametrize(
    "label", ["trial-0", "trial-1", "trial-1-verdict", "proposal-1", "bare", "collect-1"]
)
@pytest.mark.parametrize("strategy", ["incumbent", "pooled"])
def test_work_that_keeps_killing_its_replica_is_skipped_and_the_run_goes_on(strategy, label):
    tasks = [task("a", guarded=True), task("t", "test")]
    world = World(tasks, scripted(), generations=1, search={"strategy": strategy})
    status = killing(world, lambda name: name.endswith(f"/{label}"), rounds=60).status
    assert status.stop_reason == "completed"
    assert all(name.endswith(label) for name in status.set_aside)
    assert "died under it 5 times: it vanished" in next(iter(status.set_aside.values()))


def test_a_held_out_episode_that_keeps_losing_its_replica_is_repeated_and_never_scored():
    world = World([task("a"), task("t", "test")], scripted(), generations=1)
    status = killing(world, lambda name: name.endswith("/test"), rounds=60).status
    assert (status.stop_reason, status.set_aside) == ("failures", {})
    assert "died under it 5 times" in status.detail


def test_a_replica_that_only_left_is_not_held_against_the_work():
    world = killing(World(ONE, scripted()), lambda name: True, died=False, rounds=10)
    assert (world.status.set_aside, world.status.status) == ({}, "running")


@pytest.mark.parametrize(("deadly", "cause"), [("training", "cannot be done"), ("", "skipped")])
def test_the_run_stops_if_it_needs_that_work_or_if_everything_kills(deadly, cause):
    world = World([task(f"t{number}") for number in range(6)], scripted())
    status = killing(world, lambda name: name.endswith(deadly), rounds=80).status
    assert status.stop_reason == "failures"
    assert cause in status.detail


def test_a_suspect_waits_for_a_replica_of_its_own_while_other_work_passes():
    world = killing(World(ONE, scripted()), lambda name: True, rounds=2)
    assert len(decide(world.plan, {"executor": 9}, 0, {"executor": 1}).work) == 1
    next(world.plan.unassigned()).deaths = 0
    assert [one.suspect for one in decide(world.plan, {"executor": 9}, 0, {}).work] == [False]


def test_past_the_rank_limit_a_merge_needs_consent():
    def answer(asked):
        if asked.HasField("training"):
            rank = 16 if asked.training.merge else 16 * (asked.weights.generation + 1)
            merged = named("base") * asked.training.merge
            return results.AdapterTrained(
                adapter=named(asked.id), rank=rank, shift=1, merged=merged
            )
        return scripted()(asked) or result_of(asked)

    terms = {"standing": {"promotion": True}}
    world = World(ONE, answer, terms=terms, generations=3, training={"max_rank": 32}).finish()
    (change,) = world.run.waiting.values()
    assert (change.request.aspects, world.status.serving) == (["base"], 2)
    assert "g3/training" not in world.work()
    world.answer_change(change.request)
    assert world.finish().status.generations[3].merged_base == named("base")
    assert [world.work()[f"g{n}/training"].training.merge for n in (1, 2, 3)] == [0, 0, 1]


def test_an_endless_search_with_no_training_task_stops_rather_than_spins():
    world = World([task("t", "test")], generations=None, training={"enabled": False})
    for _ in range(10):
        world.control(world.due())
        while world.in_flight:
            world.land(world.in_flight.pop(0))
    assert world.status.stop_reason == "no_data"


def test_abandoned_attempts_are_forgotten_a_whole_cycle_later():
    world = World(ONE, scripted(), generations=2, terms={"limits": {}})
    world.control(world.due())
    world.abandon(next(iter(world.run.running.values())))
    assert world.finish().run.abandoned
    world.resume(generations=4)
    assert not world.finish().run.abandoned


def test_long_complaints_cannot_add_up_to_an_event_that_the_log_refuses():
    def answer(asked):
        if asked.HasField("proposal"):
            return results.WorkflowProposed(problem="x" * (MAX_RECORD_BYTES // 2))
        return scripted()(asked)

    world = World(ONE, answer, generations=1, search={"iterations": 4}).finish()
    assert max(map(len, world.log)) < MAX_RECORD_BYTES


def test_a_selector_cannot_buy_more_verdicts_than_it_was_offered():
    def answer(asked):
        if asked.selection.round == 1:
            a, b, _ = asked.selection.episodes
            return results.PairsChosen(pairs=[results.Pair(a=a, b=b)])
        return scripted()(asked)

    world, reasons = World(ONE, answer, generations=1), set()
    for _ in range(40):
        world.control(world.due())
        while world.in_flight:
            reasons.add(world.land(world.in_flight.pop(0)))
    assert "it does not answer its work" in reasons
