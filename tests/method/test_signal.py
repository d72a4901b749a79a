"""What the training tasks' own answers steer, and what they never do."""

import pytest

from massloop.state import consent
from massloop.v1 import events_pb2 as events
from massloop.v1 import results_pb2 as results
from massloop.v1 import work_pb2 as work
from tests.support.graded import Graded, rows
from tests.support.scripted_world import scripted
from tests.support.world import World, named

HELD_OUT = [*rows(2, split="holdout"), *rows(2, split="test")]
TRAINS = {"training": {"enabled": True}, "race": {"heats": 0}}


def kinds(world, kind):
    return [one for one in world.work().values() if one.HasField(kind)]


@pytest.mark.parametrize(("signal", "adopted"), [("auto", "proposal-2"), ("self", "proposal-1")])
@pytest.mark.parametrize("strategy", ["incumbent", "pooled"])
def test_a_score_outranks_the_judge(strategy, signal, adopted):
    judge = scripted(best=("again-3", "trial-1", "trial-2", "trial-0"))

    def answer(asked):
        if not asked.HasField("inspection"):
            return judge(asked)
        passes = asked.inspection.episode.endswith(("trial-2", "again-3"))
        grade = "" if passes or not asked.inspection.graded else named("grade")
        return results.EpisodeInspected(measures={"reward": passes}, grade=grade)

    search = {"strategy": strategy, "iterations": 2}
    world = World(rows(1), answer, signal=signal, search=search, generations=1).finish()
    assert world.run.generations[1].task_states["train0"].search.workflow == named(
        f"g1/train0/{adopted}"
    )
    told = [trial.grade for one in kinds(world, "proposal") for trial in one.proposal.history]
    assert set(told) == {named("grade") if signal == "auto" else ""}


def test_labelled_rows_need_no_judge_and_no_episode_to_be_trained_on():
    world = Graded(lambda *_: False).world(rows(4) + HELD_OUT, **TRAINS).finish()
    chosen = [one.chosen for one in world.run.generations[1].task_states.values() if one.chosen]
    assert [list(one.train) for one in chosen] == [[named(f"train{n}")] for n in range(4)]
    assert not kinds(world, "verdict")
    assert not [one for one in kinds(world, "episode") if one.scope.startswith("train")]
    assert (world.run.generations[1].outcome, world.status.warnings) == ("promoted", [])


def test_a_right_episode_is_trained_on_and_the_label_only_where_there_is_none():
    model = Graded(lambda _, asked: asked.id == "g1/train0/collect-2", complete=False)
    world = model.world(rows(2), **TRAINS).finish()
    held = world.run.generations[1].task_states
    assert list(held["train0"].chosen.train) == ["g1/train0/collect-2"]
    assert list(held["train1"].chosen.train) == [named("train1")]


def test_the_judge_covers_the_rows_that_have_no_label():
    world = Graded(lambda *_: False).world(rows(6, labelled=3), {"heats": 1}).finish(8)
    judged = {one.task_id for one in kinds(world, "verdict") if not one.verdict.damage}
    assert judged == {"train3", "train4", "train5"}


@pytest.mark.parametrize("signal", ["auto", "self"])
def test_only_training_tasks_are_graded_and_only_under_auto(signal):
    world = Graded(lambda *_: False).world(rows(4) + HELD_OUT, {"heats": 1}, signal=signal)
    graded = {w.task_id[:5] for w in kinds(world.finish(8), "inspection") if w.inspection.graded}
    assert (graded, len(kinds(world, "labels"))) == (
        ({"train"}, 1) if signal == "auto" else (set(), 0)
    )


@pytest.mark.parametrize(
    ("signal", "name", "allowed"),
    [("auto", "train0", True), ("auto", "holdout0", False), ("self", "train0", False)],
)
def test_the_state_refuses_to_have_any_other_label_shown(signal, name, allowed):
    world = Graded(lambda *_: False).world(rows(1) + HELD_OUT, signal=signal)
    generation = world.run.generations[name == "train0"]
    task = generation.held[name]
    task.results["e"] = results.EpisodeFinished()
    inspection = work.InspectionWork(sealed=task.task.sealed, episode="e", graded=True)
    for kind, asked in (("labels", work.LabelsWork()), ("inspection", inspection)):
        asking = work.Work(task=task.task.task, **{kind: asked})
        assert (not consent.to_work(world.run, generation, task, asking, kind)) is allowed
    assert consent.to_choice(generation, task, events.TaskFinished(label=True))


def test_a_mandate_that_withholds_labels_forbids_auto_and_gives_self():
    world = World(signal="self")
    assert not world.state.terms.labels
    assert "signal" in world.fork("f", world.state.sequence, signal="auto")
    assert World().settings.for_a_new_run(labels=False).signal == "self"
    assert World().settings.for_a_new_run().signal == "auto"
    assert World(preset="paper").settings.for_a_new_run().signal == "self"
