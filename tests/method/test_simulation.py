"""Whatever happens to processes and messages, a run ends the same."""

import random

import pytest

from massloop.state.ledger import Ledger
from massloop.v1.events_pb2 import FAILURE_OUTAGE, WorkFailed
from massloop.views.status import status_of
from tests.support.world import STRATEGIES, World, task


def test_a_stop_after_any_event_ends_the_same_and_redoes_no_finished_work():
    world = World([task("a"), task("t", "test")], seed=2).finish()
    whole, log = world.outcome(), list(world.log)
    assert world.status.stop_reason == "completed"
    assert any(not proposed.workflow for proposed in world.payloads("workflow_proposed"))

    for count in range(2, len(log) + 1):
        world.restart_from(log[:count])
        finished = {event.attempt.work for event in world.accepted}
        before = len(world.accepted)
        world.finish()
        assert world.outcome() == whole
        assert not finished & {event.work_assigned.work.id for event in world.accepted[before:]} - {
            ""
        }


@pytest.mark.parametrize("strategy", ["pooled", "staged"])
def test_other_strategies_end_the_same_after_a_stop(strategy):
    world = World([task("a")], seed=3, generations=1, **STRATEGIES[strategy]).finish()
    whole, log = world.outcome(), list(world.log)
    for count in range(2, len(log), 3):
        world.restart_from(log[:count])
        assert world.finish().outcome() == whole


def disturbed(seed, settings):
    """Two controllers with stale views, and results that come twice, late, or never."""
    world, dice, stale = World(seed=seed, **settings), random.Random(seed), []
    while world.run.active:
        running = list(world.run.running.values())
        roll = dice.random()
        if roll < 0.3:
            stale.append(world.due(dice.randint(1, 5)))
            world.control(world.due(dice.randint(1, 5)))
        elif roll < 0.4 and stale:
            world.control(stale.pop(dice.randrange(len(stale))))
        elif roll < 0.5:
            world.control([dice.choice(world.log)])
        elif roll < 0.55 and running:
            world.abandon(dice.choice(running))
        elif roll < 0.58 and running:
            world.land(world.report(dice.choice(running), WorkFailed(failure=FAILURE_OUTAGE)))
        elif world.in_flight:
            world.land(world.in_flight.pop(dice.randrange(len(world.in_flight))))
    return world


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_duplicated_late_and_reordered_results_end_the_same(strategy, seed):
    world = disturbed(seed, STRATEGIES[strategy])
    assert world.outcome() == World(seed=seed, **STRATEGIES[strategy]).finish().outcome()
    assert len(world.log) > len(world.accepted) == world.state.sequence

    ledger = Ledger(lambda mandate: [])
    for record in world.log:
        ledger.land(world.state.id, record)
    assert status_of(*ledger.find("r")) == world.status


def test_the_outcome_does_depend_on_the_seed():
    assert World(seed=1).finish().outcome() != World(seed=2).finish().outcome()


def test_a_finished_run_holds_no_work_or_results():
    run = World().finish().run
    assert (run.running, run.reserved, run.interrupted) == ({}, 0, {})
    assert not any(t.results or t.history for g in run.generations for t in g.task_states.values())
