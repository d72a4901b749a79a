"""The order in which waiting work is handed out."""

import random

from massloop.method import queue
from tests.support.world import World, task


def test_a_step_of_a_search_goes_before_an_older_collection():
    world = World([task("a"), task("b")], collection={"against_bare": "skip"})
    slow = None
    while "g1/a/collect-1" not in world.plan.queued["executor"]:
        world.control(world.due())
        slow = slow or world.in_flight.pop()
        if world.in_flight:
            world.land(world.in_flight.pop())
    world.abandon(world.run.running["g1/b/trial-0"])
    world.control(world.due(slots=2))
    assert list(world.run.running) == ["g1/b/trial-0", "g1/a/collect-1"]


def test_the_order_changes_nothing_that_a_run_makes(monkeypatch):
    def made():
        skip, dice = {"against_bare": "skip"}, random.Random(0)
        world = World([task(name) for name in "abcdef"], generations=1, collection=skip)
        while world.run.active:
            world.control(world.due(slots=2))
            if world.in_flight:
                world.land(world.in_flight.pop(dice.randrange(len(world.in_flight))))
        return world.outcome(), list(world.work())

    outcome, order = made()
    monkeypatch.setattr(queue, "PURPOSE_COLLECTION", None)
    plain_outcome, oldest_first = made()
    assert outcome == plain_outcome
    assert order != oldest_first
