"""Holding back, and stopping."""

import pytest

from massloop.v1 import events_pb2 as events
from massloop.v1 import results_pb2 as results
from tests.support.world import World, task


def test_a_budget_too_small_for_one_step_is_not_a_success():
    status = World(budget={"tokens": 50}).finish().status
    assert (status.status, status.stop_reason, status.usage.episodes) == (
        "waiting",
        "token_budget",
        0,
    )
    assert "the next step may take 100" in status.detail


def test_budget_is_reserved_when_work_is_handed_out():
    world = World(budget={"tokens": 350}, episode={"tools": []})
    too_many = World().due(slots=99)
    world.control(world.due(slots=99))
    assert len(world.run.running) == 3 < len(too_many)
    waiting = next(iter(world.plan.queued["executor"].values()))
    extra = events.WorkAssigned(work=waiting.work, attempt=1, reserved=100)
    assert "budget" in world.land(world.record(extra, generation=waiting.generation))


@pytest.mark.parametrize(
    ("budget", "reason"), [({"tokens": 2_000}, "token_budget"), ({"hours": 0.01}, "time_budget")]
)
def test_a_raised_budget_goes_on_to_the_same_end_and_pays_for_nothing_twice(budget, reason):
    world, whole = World(budget=budget).finish(), World().finish()
    assert (world.status.stop_reason, world.run.running) == (reason, {})
    assert 0 < world.run.tokens_spent <= budget.get("tokens", whole.run.tokens_spent - 1)
    world.resume(budget={})
    assert world.finish().outcome() == whole.outcome()
    assert world.status.usage == whole.status.usage


def test_time_while_cut_off_is_not_charged():
    world = World(budget={"hours": 1})
    world.clock += 10 * 3_600_000
    world.resume()
    assert world.finish().status.stop_reason == "completed"


@pytest.mark.parametrize(
    ("kind", "result", "cause"),
    [
        ("episode", events.WorkFailed(failure=events.FAILURE_FAULT, detail="KeyError"), "KeyError"),
        ("episode", results.EpisodeFinished(outcome=results.OUTCOME_EMPTY), "before the model had"),
        ("proposal", results.WorkflowProposed(problem="not JSON"), "invalid proposal: not JSON"),
        (
            "verdict",
            results.VerdictReached(winner=results.WINNER_INVALID, problem="empty"),
            "empty",
        ),
    ],
)
def test_failures_in_a_row_stop_the_run_and_name_the_cause(kind, result, cause):
    world = World(
        answer=lambda work: result if work.HasField(kind) else None,
        limits={"failures_in_a_row": 3},
    ).finish()
    assert (world.status.status, world.status.stop_reason) == ("failed", "failures")
    assert "3 times in a row" in world.status.detail
    assert cause in world.status.detail


def test_an_outage_is_waited_out_then_stops_the_run_and_counts_against_no_workflow():
    down = events.WorkFailed(failure=events.FAILURE_OUTAGE, detail="the server is down")
    world = World(answer=lambda work: down, limits={"outage_seconds": 100}).finish()
    assert len(world.payloads("work_failed")) > world.settings.limits.failures_in_a_row
    assert "the server is down" in world.status.detail
    world.answer = lambda work: None
    world.resume()
    assert world.finish().outcome() == World().finish().outcome()


def test_a_fatal_failure_stops_the_run_at_once():
    full = events.WorkFailed(failure=events.FAILURE_FATAL, detail="the disk is full")
    world = World(answer=lambda work: full).finish()
    assert (world.status.detail, len(world.payloads("work_failed"))) == ("the disk is full", 1)


def test_there_is_no_generation_without_data():
    unfit = results.EpisodeFinished(outcome=results.OUTCOME_MAX_TURNS)
    world = World([task("a")], lambda work: unfit if "collect" in work.id else None).finish()
    assert (world.status.status, world.status.stop_reason) == ("failed", "no_data")
    assert not world.payloads("generation_promoted")


def test_an_adapter_that_changes_nothing_is_not_promoted():
    inert = results.AdapterTrained(adapter="sha256:a", shift=0)
    world = World(answer=lambda work: inert if work.HasField("training") else None).finish()
    assert world.status.stop_reason == "adapter_unchanged"
    assert not world.payloads("generation_promoted")


def test_a_handoff_shows_that_an_outage_is_over():
    world = World()
    world.control(world.due())
    failing, working = list(world.run.running.values())[:2]
    world.land(
        world.report(failing, events.WorkFailed(failure=events.FAILURE_OUTAGE, detail="down"))
    )
    assert world.status.detail == "down"
    world.land(world.report(working, results.HandoffChecked(), step=1))
    assert world.status.detail == ""
