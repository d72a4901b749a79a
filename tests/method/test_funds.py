"""Planning within a budget."""

import pytest

from massloop.v1 import events_pb2 as events
from massloop.v1 import results_pb2 as results
from tests.support.world import World, named, result_of, task

TASKS = [
    task(f"{split}-{n}", split, workflow=None)
    for split, count in (("train", 4), ("holdout", 6), ("test", 10))
    for n in range(count)
]
SEARCH = {
    "strategy": "staged",
    "staged": {"blocks": [], "rounds": 12, "topologies": 0, "repeats": 1},
}
MODEL = {"prices": {"input": 1, "output": 10}}


class Searching(World):
    """Each proposal is better than the last, and from the third on its episodes are `dearer`."""

    def __init__(self, dearer=1, **settings):
        self.ranks, self.dearer = {"": 0}, dearer
        search = {**SEARCH, "staged": {**SEARCH["staged"], "score": "checks"}}
        given = {"training": {"enabled": False}, "generations": 1, "episode": {"tools": []}}
        super().__init__(TASKS, self._answer, search=search, model=MODEL, **given | settings)

    def _answer(self, work):
        if work.HasField("proposal"):
            self.ranks.setdefault(made := named(work.id), len(self.ranks))
            return results.WorkflowProposed(workflow=made)
        result = result_of(work)
        if work.HasField("episode"):
            result.checks_passed, result.checks_total = self.ranks[work.episode.workflow], 50
        elif work.HasField("review"):
            result.change_class, result.aspects[:] = 1, ["wording"]
        elif work.HasField("inspection"):
            result.measures["correct"] = work.id.startswith("g1")
        return result

    def report(self, held, payload, step=5, **header):
        step *= self.dearer if self.ranks[held.work.episode.workflow] > 2 else 1
        if 22 * step > held.reserved > 0 and (self.settings.budget.tokens or 0):
            failure = events.FAILURE_RESERVATION
            payload = events.WorkFailed(
                failure=failure, needs_input=20 * step, needs_output=2 * step
            )
            attempt = events.Attempt(work=held.work.id, number=held.attempt, step=1)
            fields = {"generation": held.generation, "cause": held.cause, "attempt": attempt}
            return self.record(payload, held.service, **fields)
        return super().report(held, payload, step, **header)


def warned(world):
    return [one.message for one in world.status.warnings if one.code == "budget_reached"]


def test_a_budget_with_room_changes_nothing():
    whole = Searching().finish()
    world = Searching(budget={"tokens": int(1.2 * whole.run.tokens_spent)}).finish()
    assert (world.outcome(), warned(world)) == (whole.outcome(), [])


@pytest.mark.parametrize("budget", [{"tokens": 8_000}, {"cost": 0.015}])
def test_a_search_is_closed_in_time_to_measure_its_best_so_far(budget):
    world = Searching(budget=budget).finish()
    status = world.status
    assert (status.status, status.result.verdict, status.result.tasks) == (
        "completed",
        "better",
        10,
    )
    assert "search was closed after" in warned(world)[0]
    spent = status.usage.cost if "cost" in budget else world.run.tokens_spent
    assert 0.7 < spent / max(budget.values()) <= 1


@pytest.mark.parametrize(("tokens", "adopts_dearer"), [(12_000, False), (21_000, True)])
def test_a_dearer_workflow_is_adopted_only_if_it_can_be_measured(tokens, adopts_dearer):
    world = Searching(dearer=6, budget={"tokens": tokens}).finish()
    assert (world.status.status, world.status.result.verdict) == ("completed", "better")
    assert (world.ranks[world.payloads("search_closed")[0].workflow] > 2) == adopts_dearer
    assert warned(world)
    assert world.run.tokens_spent <= tokens


def test_a_budget_that_cannot_measure_closes_no_search_and_can_be_raised():
    world = Searching(budget={"cost": 0.004}).finish()
    assert (world.status.status, world.status.stop_reason) == ("waiting", "cost_budget")
    world.resume(budget={})
    assert world.finish().outcome() == Searching().finish().outcome()


def test_no_cycle_opens_that_could_not_be_measured_until_the_budget_is_raised():
    first = Searching().finish().run.tokens_spent
    world = Searching(generations=2, budget={"tokens": first + 1_500}).finish()
    assert (world.status.status, len(world.run.generations)) == ("completed", 2)
    assert warned(world) == ["the budget could not pay for a generation after 1"]
    world.resume(budget={})
    assert (len(world.finish().run.generations), warned(world)) == (3, [])


def test_an_attempt_that_was_lost_counts_as_spent():
    def episodes_after(losses):
        world = Searching(budget={"tokens": 1_500})
        for _ in range(losses):
            world.control(world.due(1))
            world.in_flight.clear()
            for held in list(world.run.running.values()):
                world.abandon(held)
        return world.finish().run.tokens_spent

    assert episodes_after(3) <= episodes_after(0) - 3 * 110


def test_progress_comes_close_to_what_the_run_takes():
    world, whole = Searching(), Searching().finish().status
    while world.status.progress.done < 30:
        world.control(world.due())
        if world.in_flight:
            world.land(world.in_flight.pop(0))
    status, progress = world.status, world.status.progress
    assert progress.total == pytest.approx(whole.progress.done, rel=0.25)
    assert progress.cost == pytest.approx(whole.usage.cost, rel=0.25)
    assert 0.5 < progress.seconds_left / (whole.seconds - status.seconds) < 2
    assert (whole.progress.total, whole.progress.seconds_left) == (whole.progress.done, 0)
