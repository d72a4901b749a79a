import pytest

from massloop.domain.study import Arm, Study
from massloop.v1 import events_pb2 as events
from tests.support.scripted_world import scripted
from tests.support.world import World, named, task


def start(world, *arms, subject="r"):
    study = Study(subject=subject, arms=(Arm(name="base", run="r"), *arms), repeats=2)
    started = events.RunStarted(
        goal=events.GOAL_STUDY,
        settings_json=world.run.settings.to_json(),
        study_json=study.to_json(),
    )
    return world.land(world.record(started, run="study"))


@pytest.fixture
def world():
    terms = {"derived": False}
    return World([task("a"), task("t", "test")], scripted(), terms=terms, generations=1).finish()


def test_a_study_borrows_the_runs_test_episodes_pairs_its_seeds_and_leaves_the_loop_alone(world):
    before, known = world.status.generations, set(world.work())
    assert not start(
        world, Arm(name="one", run="r", generation=1, adapter=before[1].adapter_digest)
    )
    world.focus = "study"
    asked = [w for name, w in world.finish().work().items() if name not in known]
    base, trained = (w for w in asked if w.HasField("episode"))
    assert (base.id, trained.id, base.seed) == ("g0/t/arm-0-2", "g0/t/arm-1-2", trained.seed)
    assert (base.weights.adapter, trained.weights.adapter) == ("", before[1].adapter_digest)
    assert "keeps the terms" in world.fork("fork", world.state.sequence)
    world.focus = "r"
    assert world.status.generations == before


@pytest.mark.parametrize("stranger", ["workflow", "adapter"])
def test_a_written_mandate_lets_no_study_bring_in_a_workflow_or_weights(world, stranger):
    assert "does not cover" in start(world, Arm(name="x", **{stranger: named("stranger")}))


def test_a_fork_with_another_budget_lends_no_episode_to_its_measurement(world):
    assert not world.fork("fork", world.state.sequence, episode={"max_tokens": 500})
    assert not start(world, subject="fork")
    world.focus = "study"
    assert world.finish().status.usage.episodes == 2


def test_generation_0_as_an_arm_is_the_base_even_where_another_model_executes():
    roles = {"executor": {"name": "another", "url": "http://127.0.0.1:1/v1"}}
    world = World([task("a"), task("t", "test")], roles=roles)
    assert not start(world, Arm(name="bare"), subject="")
    world.focus = "study"
    world.open()
    base, bare = list(world.plan.queued["executor"].values())[:2]
    assert (base.work.HasField("weights"), bare.work.HasField("weights")) == (True, False)
