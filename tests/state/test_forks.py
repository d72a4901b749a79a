import random
from copy import copy

import pytest

from massloop.state.ledger import Ledger
from massloop.v1 import governance_pb2 as governance
from massloop.v1 import results_pb2 as results
from massloop.views.status import status_of
from tests.support.scripted_world import governed, proposing, scripted, waiting
from tests.support.world import World, task

TASKS = [task("a"), task("h", "holdout")]
CHANGES = [
    {"seed": 99},
    {"search": {"iterations": 0}},
    {"search": {"iterations": 4}},
    {"collection": {"episodes": 1}},
    {"collection": {"episodes": 5, "keep": 3, "against_bare": "skip"}},
    {"judge": {"facts_first": False}},
    {"training": {"enabled": False}},
    {"generations": 1},
]
_PROGRESS = ("handoff_checked", "work_failed")


def finished_by(world, at):
    done = (e for e in world.accepted[:at] if e.WhichOneof("payload") not in _PROGRESS)
    return {event.attempt.work for event in done if event.HasField("attempt")}


def asked_by(world, run):
    return {e.work_assigned.work.id for e in world.accepted if e.run == run} - {""}


def test_a_fork_at_any_event_pays_for_no_earlier_work_and_with_the_same_settings_ends_the_same():
    world = World(TASKS, generations=1).finish()
    parent, whole = world.status, asked_by(world, "r")
    for at in range(2, parent.events + 1):
        trunk = copy(world)
        trunk.restart_from(world.log)
        assert trunk.fork("f", at) == ""
        assert trunk.finish().status.generations == parent.generations
        assert asked_by(trunk, "f") == whole - finished_by(world, at)


@pytest.mark.parametrize("changes", CHANGES, ids=str)
def test_a_fork_with_other_settings_finishes_from_anywhere_and_leaves_its_parent_alone(changes):
    world = World(TASKS, seed=4).finish()
    parent = world.status
    for at in random.Random(str(changes)).sample(range(2, parent.events), 8):
        world.focus = "r"
        assert world.fork(f"f{at}", at, **changes) == ""
        assert world.finish().status.stop_reason in ("completed", "no_data", "nothing_usable")
        assert not asked_by(world, f"f{at}") & finished_by(world, at)
    world.focus = "r"
    assert world.status.state_digest == parent.state_digest


def test_new_settings_apply_from_the_fork_on():
    world = World(TASKS, generations=1).finish()
    world.fork("f", 6, search={"iterations": 4})
    assert "g1/a/proposal-4" in asked_by(world.finish(), "f")


def test_forks_of_forks_replay_without_folding_the_log_over_and_over():
    world = World(TASKS, generations=1).finish()
    for number in range(5):
        world.fork(f"f{number}", world.run.first + 4)
        world.finish()
    rereads = []
    ledger = Ledger(lambda mandate: rereads.append(mandate) or world.log)
    for record in world.log:
        ledger.land(world.state.id, record)
    assert status_of(*ledger.find("f4")) == world.status
    assert (len(rereads), list(world.status.inherits)) == (5, ["r", "f0", "f1", "f2", "f3"])
    assert "can be forked at events" in world.fork("early", 3)


def test_an_approval_in_one_run_is_no_good_in_its_fork():
    world = governed(proposing("team"))
    asked = waiting(world)
    world.fork("f", world.state.sequence)
    assert waiting(world.finish()).change != asked.change
    assert "not waiting" in world.answer_change(asked)
    assert world.answer_change(waiting(world)) == ""
    assert world.state.runs["r"].blocked


@pytest.mark.parametrize(
    ("changes", "kept"), [({}, "sha256:s"), ({"episode": {"max_turns": 3}}, "")]
)
def test_a_fork_keeps_a_snapshot_only_if_the_episode_would_run_the_same(changes, kept):
    world = World(TASKS)
    world.control(world.due())
    held = next(iter(world.run.running.values()))
    world.land(world.report(held, results.HandoffChecked(snapshot="sha256:s"), step=1))
    world.fork("f", world.state.sequence, **changes)
    assert world.plan.queued["executor"][held.work.id].resume_from == kept


def test_no_fork_puts_a_rolled_back_generation_in_service_without_a_new_approval():
    world = governed(scripted(), standing={}, tasks=[task("a")])
    world.answer_change(waiting(world))
    approved = world.state.sequence
    promoted = world.finish().state.sequence
    world.act(governance.GenerationRolledBack(to=0), "r")
    for at, outcome in ((approved, "waiting"), (promoted, "rolled_back")):
        world.focus = "r"
        assert world.fork(f"f{at}", at) == ""
        status = world.finish().status
        assert (status.serving, status.generations[1].status) == (0, outcome)
