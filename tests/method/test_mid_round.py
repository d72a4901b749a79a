"""The short cut in a staged round, against planning the round whole."""

import random

import pytest

from massloop.method import planning
from massloop.state.steps import Wait
from massloop.v1.governance_pb2 import ChangeClassified
from massloop.v1.results_pb2 import WorkflowProposed
from tests.support.world import STRATEGIES, World, named, task


def valid(work):
    if work.HasField("proposal"):
        return WorkflowProposed(workflow=named(work.id))
    return ChangeClassified(change_class=1) if work.HasField("review") else None


def staged(score="judge", **stages):
    search = STRATEGIES["staged"]["search"]
    search = search | {"staged": search["staged"] | {"score": score, **stages}}
    tasks = [task(name, workflow=named("shared"), guarded=name == "b-2") for name in ("a", "b-2")]
    return World(tasks, valid, search=search, generations=1, training={"enabled": False})


def states(world, seed):
    """What is open after each result, when results come in a random order."""
    dice = random.Random(seed)
    while world.run.active:
        world.control(world.due(slots=5))
        if world.in_flight:
            world.land(world.in_flight.pop(dice.randrange(len(world.in_flight))))
        queued = [waiting.work for waiting in world.run.unassigned()]
        yield queued, [due.decision for due in world.run.decisions.values()]


@pytest.mark.parametrize(("score", "seed"), [("judge", 0), ("judge", 1), ("checks", 2)])
def test_the_short_cut_makes_the_same_work_due_after_every_result(monkeypatch, score, seed):
    taken, steps_after = [], planning.steps_after

    def watched(cycle, finished):
        steps = steps_after(cycle, finished)
        taken.extend(s.WhichOneof("kind") for s in steps or () if not isinstance(s, Wait))
        return steps

    monkeypatch.setattr(planning, "steps_after", watched)
    short = list(states(staged(score), seed))
    monkeypatch.setattr(planning, "steps_after", lambda cycle, finished: None)
    assert short == list(states(staged(score), seed))
    assert set(taken) == ({"inspection", "verdict"} if score == "judge" else {"inspection"})


def test_a_wider_round_is_planned_whole_no_more_often(monkeypatch):
    def whole_plans(repeats):
        plans = []
        with monkeypatch.context() as patch:
            steps = planning.task_steps
            patch.setattr(planning, "task_steps", lambda cycle: plans.append(1) or steps(cycle))
            world = staged(blocks=[], rounds=0, repeats=repeats).finish()
        return len(plans), world.run.finished["episode"]

    (narrow, few), (wide, many) = whole_plans(2), whole_plans(12)
    assert many == few + 20
    assert wide <= narrow
