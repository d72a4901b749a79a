"""The method changes, and what is stored does not."""

import pytest

from massloop.method import plan
from massloop.method.search import pool, pooled
from massloop.method.selection import collection
from tests.support.recorded import Recorded
from tests.support.world import STRATEGIES

POOLED = STRATEGIES["pooled"] | {"collection": {"ranking": "adaptive", "against_bare": "skip"}}


def change_the_method(patch):
    patch.setattr(pool, "DRIFT", 3.0)
    patch.setattr(pooled, "SECOND_RUNS", 1)
    patch.setattr(collection, "most_verdicts", lambda settings, episodes: 1)
    patch.setattr(plan, "planner_version", lambda strategy: "9.0.0+changed")


def test_a_run_that_is_stopped_at_any_event_goes_on_under_the_changed_method(monkeypatch):
    world = Recorded(**POOLED).finish()
    log, (first,) = world.log, (method for _, method in world.run.methods)
    change_the_method(monkeypatch)
    for end in range(5, len(log) - 3):
        world.restart_from(log[:end])
        done = {e.attempt.work for e in world.accepted if e.HasField("episode_finished")}
        before = len(world.accepted)
        assert world.finish().run.completed, world.status.detail
        assert [method for _, method in world.run.methods] == [first, "9.0.0+changed"]
        assert not done & {event.work_assigned.work.id for event in world.accepted[before:]}


def test_the_audit_says_which_decisions_it_cannot_compute_again(tmp_path):
    world = Recorded(**POOLED).finish()
    same = world.audit(tmp_path / "same.zip")
    assert (same.ok, same.caveats, same.unchecked["decisions"]) == (True, [], 0)
    with pytest.MonkeyPatch.context() as patch:
        change_the_method(patch)
        later = world.audit(tmp_path / "later.zip")
    assert later.ok
    assert (later.checked["decisions"], later.unchecked["decisions"]) == (
        0,
        same.checked["decisions"],
    )
    assert f"by method {world.run.method} were not computed again" in later.caveats[0].message


def test_the_audit_names_a_decision_that_the_method_would_not_make(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "DRIFT", 3.0)
        world = Recorded(**POOLED).finish()
    audit = world.audit(tmp_path / "bundle.zip")
    assert not audit.ok
    assert "is not what the method decides here" in audit.problems[0].message
    assert world.accepted[audit.problems[0].sequence - 1].emitter == "controller"
