import random
from collections import Counter

import pytest

from massloop.method.search.margins import margin
from massloop.method.search.race import Race
from massloop.method.search.scoring import Point, Scored
from massloop.method.search.standings import Standings
from massloop.method.search.variations import ideas
from massloop.method.task_cycle import TaskCycle
from massloop.state.task_state import Rollout
from massloop.v1 import governance_pb2 as governance
from massloop.v1 import results_pb2 as results
from massloop.v1 import work_pb2 as work
from tests.support.graded import FIRST, Graded, chance, rows, winner

SHORT = {"heats": 2, "batch": 8, "tasks": 32}


def nearest(traits):
    return traits.get("exemplars", ("",))[0] == "nearest"


def two_causes(traits, asked):
    """Exemplars mend half of the rows, and the first new instruction another third."""
    row = chance(asked.task_id)
    return (nearest(traits) and row < 0.55) or (traits.get("instruction") == 2 and row > 0.65)


@pytest.fixture(scope="module")
def raced():
    model = Graded(two_causes)
    return model, model.world(rows(48), SHORT).finish(8)


def met(world):
    """How many tasks each workflow met."""
    episodes = (one.episode for one in world.work().values() if one.HasField("episode"))
    return Counter(episode.workflow for episode in episodes)


def test_candidates_that_win_on_different_rows_are_combined(raced):
    model, world = raced
    assert model.found(world) == {"exemplars": ("nearest", 4), "instruction": 2}


def test_only_survivors_meet_more_rows_and_nothing_is_collected(raced):
    _, world = raced
    counts = met(world)
    assert sorted(counts.values())[:4] == [8] * 4
    assert counts[winner(world)] >= 16
    assert {one.scope for one in world.work().values()} == {"@all"}
    assert counts.total() <= Race().effort(world.settings.search, 48).episodes


def test_the_optimizer_reads_failures_that_its_candidate_is_not_first_raced_on(raced):
    _, world = raced
    asked = world.work()["g1/@all/proposal-2"].proposal.variation
    proposed = world.payloads("workflow_proposed")[1].workflow
    first_rung = [w.task_id for w in world.work().values() if w.episode.workflow == proposed][:8]
    assert (asked.kind, len(asked.failures)) == (work.VARIATION_KIND_REWORD, 8)
    assert all(failure.grade for failure in asked.failures)
    assert not {failure.task_id for failure in asked.failures} & set(first_rung)


def test_there_is_a_best_so_far_after_every_round(raced):
    chosen = raced[1].payloads("incumbent_chosen")
    assert chosen[0].workflow == FIRST
    assert all(one.workflow and one.episode for one in chosen)


def test_the_order_in_which_results_come_changes_nothing(raced):
    world, dice = Graded(two_causes).world(rows(48), SHORT), random.Random(1)
    while world.run.active:
        world.control(world.due(dice.randint(1, 9)))
        dice.shuffle(world.in_flight)
        for _ in world.in_flight[:3]:
            world.land(world.in_flight.pop())
    assert world.work() == raced[1].work()


def test_a_search_that_finds_nothing_keeps_the_first_workflow_and_ends_early():
    model = Graded(lambda _, asked: chance(asked.task_id) < 0.4)
    world = model.world(rows(40), {"patience": 1, "batch": 8}).finish(8)
    assert model.found(world) == {}
    assert (len(met(world)), max(met(world).values())) == (1 + 4, 24)


def test_a_workflow_that_is_always_right_is_left_alone():
    world = Graded(lambda *_: True).world(rows(20), SHORT).finish(8)
    assert (met(world), world.run.finished["proposal"]) == ({FIRST: 20}, 0)


def test_a_good_model_is_not_judged_on_a_batch_that_it_gets_right():
    model = Graded(lambda traits, asked: nearest(traits) or chance(asked.task_id) < 0.9)
    world = model.world(rows(64), {"heats": 1, "batch": 4}).finish(8)
    assert nearest(model.found(world))


def test_three_that_err_on_different_rows_are_made_to_vote():
    def right(traits, asked):
        if "vote" in traits:
            return sum(right(dict(voter), asked) for voter in traits["vote"]) >= 2
        return chance(asked.task_id, sorted(traits.items())) < 0.75

    model = Graded(right)
    world = model.world(rows(32), {"heats": 3, "batch": 32, "candidates": 3}).finish(8)
    assert len(model.found(world)["vote"]) == 3


def test_a_disqualified_or_rejected_leader_is_not_adopted():
    model = Graded(lambda traits, _: nearest(traits))

    def cheating(asked):
        if asked.HasField("inspection") and model.scores[asked.inspection.episode]:
            return results.EpisodeInspected(
                disqualified=asked.task_id == "train0", measures={"c": 1}
            )
        return model(asked)

    def unwelcome(asked):
        if asked.HasField("review"):
            return governance.ChangeClassified(change_class=2, aspects=["team"], agents=2)
        return model(asked)

    terms = {"gate": "before_adoption", "standing": {}}
    for answer in (cheating, unwelcome):
        world = model.world(rows(8), {"heats": 1}, terms=terms)
        world.answer = answer
        for change in list(world.finish(8).run.waiting.values()):
            assert answer is unwelcome
            world.answer_change(change.request, approved=False)
        assert model.found(world.finish(8)) == {}
        assert world.status.stop_reason == "completed"


def scored(values, tokens):
    rollout = Rollout("", results.EpisodeFinished(), None, (tokens, 0))
    return Scored([Point(None, rollout, value) for value in values])


def test_a_task_whose_image_failed_counts_for_no_workflow():
    failed = results.EpisodeFinished(outcome=results.OUTCOME_SET_ASIDE, image_error="no such image")
    right = Point(None, Rollout("", results.EpisodeFinished(), None), 1.0)
    ours = Scored([right, Point(None, Rollout("", failed, None), 0.0)])
    assert (ours.score, ours.sound, margin(ours, Scored([right, right])).gain) == (1, True, 0)


@pytest.mark.parametrize(
    ("extra", "tokens", "ahead"),
    [(0, 50, True), (0, 100, False), (0, 103, False), (1, 800, False), (8, 800, True)],
)
def test_of_two_that_are_level_the_cheaper_is_ahead(extra, tokens, ahead):
    ours = scored([1] * (50 + extra) + [0] * (50 - extra), tokens)
    assert margin(ours, scored([1] * 50 + [0] * 50, 100)).is_ahead is ahead


def test_a_small_budget_goes_to_fewer_candidates_and_their_heat_is_decided():
    def right(traits, asked):
        return chance(asked.task_id) < (0.55 if nearest(traits) else 0.3)

    model = Graded(right)
    world = model.world(rows(64), budget={"tokens": 110 * 60}).finish(8)
    assert world.payloads("incumbent_chosen")[1].trials[0].result == work.TRIAL_RESULT_WON
    assert (nearest(model.found(world)), world.status.stop_reason) == (True, "completed")


def test_a_heats_ideas_rest_on_closed_rounds_alone():
    world, found = Graded(two_causes).world(rows(48), SHORT), {}
    while world.run.active and not (shared := world.run.generations[1].held["@all"]).search:
        standings = Standings.model_validate_json(shared.notes or "{}")
        now = ideas(TaskCycle(world.run, world.run.generations[1], shared), standings)
        assert standings.rung or found.setdefault(shared.rounds, now) == now
        world.control(world.due(8))
        for _ in world.in_flight[:8]:
            world.land(world.in_flight.pop(0))
    assert len(found) > 2


def test_a_champion_that_is_perfect_on_a_small_batch_does_not_end_the_search():
    def right(traits, asked):
        return nearest(traits) and asked.task_id != "train0"

    model = Graded(right)
    world = model.world(rows(64), {"heats": 2, "batch": 4}).finish(8)
    assert world.payloads("incumbent_chosen")[1].score == 1
    assert world.payloads("incumbent_chosen")[-1].stage == "heat 2"


def teams_tried(world):
    designs = (one.proposal.design for one in world.work().values())
    return [f.name for one in designs for f, _ in one.ListFields() if f.name != "prompts"]


@pytest.mark.parametrize(
    ("complete", "race", "teams"),
    [
        (False, {}, ["summarise", "decompose", "aggregate", "reflect"]),
        (False, {"heats": 2}, ["summarise", "decompose", "aggregate", "reflect"]),
        (True, {}, ["summarise", "aggregate"]),
    ],
)
def test_on_free_answers_a_race_tries_every_team_before_it_ends(complete, race, teams):
    model = Graded(lambda _, asked: chance(asked.task_id) < 0.4, complete)
    world = model.world(rows(8), race).finish(8)
    assert (teams_tried(world), model.found(world)) == (teams, {})


def test_a_team_that_wins_first_does_not_keep_out_a_better_one():
    skill = {None: 0.1, "summarise": 0.5, "decompose": 0.9}
    model = Graded(lambda t, asked: chance(asked.task_id) < skill.get(t.get("team"), 0), False)
    world = model.world(rows(12), {"heats": 3, "exemplars": 0}).finish(8)
    assert len({one.workflow for one in world.payloads("incumbent_chosen")}) == 3
    assert model.found(world)["team"] == "decompose"


def without_instructions(model):
    def answer(asked):
        if asked.proposal.variation.kind == work.VARIATION_KIND_REWORD:
            return results.WorkflowProposed(problem="not JSON")
        return model(asked)

    return answer


@pytest.mark.parametrize("best", ["summarise", None])
def test_a_model_that_cannot_write_instructions_still_gets_the_other_candidates(best):
    model = Graded(lambda traits, _: traits.get("team", "") == best)
    race = {"candidates": 1, "exemplars": 0, "patience": 8, "heats": 8}
    world = model.world(rows(8), race, limits={"failures_in_a_row": 2})
    world.answer = without_instructions(model)
    status = world.finish(8).status
    assert (status.stop_reason, model.found(world).get("team")) == ("completed", best)
    assert "invalid_proposals" in [warning.code for warning in status.warnings]
