"""No strategy, fork or amendment takes a workflow past the terms in force."""

import pytest

from massloop.v1 import governance_pb2 as governance
from massloop.v1 import results_pb2 as results
from massloop.v1 import work_pb2 as work
from tests.support.scripted_world import PROMOTES, governed, scripted, waiting
from tests.support.world import World, named, task

ONE = [task("a")]


def affecting(*aspects, best=()):
    def answer(asked):
        if asked.HasField("review"):
            kind = governance.CHANGE_CLASS_SCOPE_AFFECTING
            return governance.ChangeClassified(change_class=kind, aspects=aspects, agents=2)
        return scripted(best=best)(asked)

    return answer


def until(world, reached):
    """One event at a time."""
    while not reached():
        assert world.run.active
        world.control(world.due()[:1])
        if world.in_flight and not reached():
            world.land(world.in_flight.pop(0))
    return world


def test_a_decision_on_its_way_to_the_log_is_not_overtaken_by_a_siblings_class():
    world = World(ONE, affecting("team"), search={"strategy": "pooled", "width": 2})
    while len(world.plan.queued["authority"]) < 2:
        world.control([] if world.plan.queued["authority"] else world.due())
        while world.in_flight:
            world.land(world.in_flight.pop(0))
    world.control(world.due())
    world.land(world.in_flight.pop(0))
    (request,) = world.due()
    world.land(world.in_flight.pop(0))
    assert world.land(request) == ""


@pytest.mark.parametrize("approved", [True, False])
def test_a_leader_is_not_run_again_unasked_once_the_gate_has_moved_to_before_trial(approved):
    terms = {"gate": "before_adoption", "standing": PROMOTES}
    search = {"strategy": "pooled", "iterations": 1}
    answer = affecting("team", best=("again-2", "trial-1"))
    world = World(ONE, answer, terms=terms, search=search, generations=1)
    until(world, lambda: "g1/a/again-2" in world.plan.queued["executor"])
    world.amend(gate="before_trial")
    request = waiting(world.finish())
    world.amend(gate="before_adoption")
    assert "g1/a/again-2" not in world.finish().work()

    world.answer_change(request, approved)
    assert ("g1/a/again-2" in world.finish().work()) == approved
    adopted = world.status.generations[1].workflows["a"] == request.subject
    assert (adopted, world.status.stop_reason) == (approved, "completed")


def test_a_workflow_that_was_rejected_after_its_trial_is_not_executed_again():
    def answer(asked):
        if asked.HasField("proposal"):
            return results.WorkflowProposed(workflow=named("same"))
        return affecting("team", best=("trial-1", "trial-2"))(asked)

    world = governed(answer, tasks=ONE, gate="before_adoption")
    world.answer_change(waiting(world), approved=False)
    assert "g1/a/trial-2" not in world.finish().work()
    assert world.payloads("incumbent_chosen")[-1].result == work.TRIAL_RESULT_DUPLICATE


@pytest.mark.parametrize("alike", [True, False])
def test_a_grant_for_additions_does_not_let_a_shared_search_drop_each_tasks_own_workflow(alike):
    tasks = [task(name, workflow=named("shared" if alike else name)) for name in "ab"]
    standing = {"contracts": "additions", "agents": 10, **PROMOTES}
    search = {"strategy": "staged", "staged": {"blocks": ["reflect"], "rounds": 0}}
    world = governed(affecting("contract_addition", "team"), standing, tasks, search=search)
    assert world.run.blocked != alike
    if not alike:
        assert "replaces the workflows of 2 tasks" in waiting(world).summary
        assert not any(asked.episode.workflow for asked in world.work().values())
        world.answer_change(waiting(world))
    assert world.finish().status.stop_reason == "completed"


@pytest.mark.parametrize(
    "narrower", [{"search": {"max_agents": 1}}, {"episode": {"tools": ["read_file"]}}]
)
@pytest.mark.parametrize("due", ["g1/a/collect-1", "g2/a/trial-0"])
def test_a_fork_with_narrower_limits_executes_no_team_admitted_under_the_wider(due, narrower):
    world = World(ONE, scripted(best=("trial-1",)), search={"iterations": 1})
    until(world, lambda: due in world.plan.queued["executor"])
    at, wide = world.state.sequence, named("g1/a/proposal-1")
    assert world.plan.queued["executor"][due].work.episode.workflow == wide
    assert not world.fork("narrow", at, **narrower)
    world.in_flight.clear()
    assert world.finish().status.stop_reason == "completed"
    assert wide not in {e.work_assigned.work.episode.workflow for e in world.accepted[at:]}


def test_iterations_that_a_fork_adds_after_the_second_run_can_still_win():
    best = ("again-5", "trial-4", "trial-1", "trial-0", "trial-3", "again-2")
    world = World(
        ONE, scripted(best), search={"strategy": "pooled", "iterations": 1}, generations=1
    )
    until(world, lambda: "g1/a/bare-verdict" in world.plan.queued["evaluator"])
    world.fork("longer", world.state.sequence, search={"iterations": 4})
    assert world.finish().status.generations[1].workflows["a"] == named("g1/a/proposal-4")


def test_a_search_only_cycle_does_not_hide_the_rank_that_calls_for_a_merge():
    terms = {"standing": PROMOTES, "limits": {}}
    training = {"rank": 8, "max_rank": 8}
    world = World(ONE, scripted(), terms=terms, generations=1, training=training).finish()
    for cycles, enabled in ((2, False), (3, True)):
        changes = {"generations": cycles, "training": {"enabled": enabled}}
        assert not world.fork(f"r{cycles}", world.state.sequence, **changes)
        world.finish()
    assert waiting(world).aspects == ["base"]
