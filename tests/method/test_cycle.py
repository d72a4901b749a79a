"""The method, through a simulated deployment."""

import pytest

from massloop.domain.presets import PRESETS
from massloop.v1 import results_pb2 as results
from massloop.v1 import work_pb2 as work
from tests.support.scripted_world import scripted
from tests.support.world import World, named, task

ONE = [task("a")]


def test_a_proposal_replaces_the_incumbent_only_by_winning():
    answer = scripted(best=("trial-2", "trial-0"))
    world = World(ONE, answer, generations=1, search={"iterations": 3}).finish()
    assert [(c.result, c.episode) for c in world.payloads("incumbent_chosen")] == [
        (work.TRIAL_RESULT_FIRST, "g1/a/trial-0"),
        (work.TRIAL_RESULT_LOST, "g1/a/trial-0"),
        (work.TRIAL_RESULT_WON, "g1/a/trial-2"),
        (work.TRIAL_RESULT_LOST, "g1/a/trial-2"),
    ]
    asked = world.work()
    second = asked["g1/a/proposal-2"].proposal
    assert (second.incumbent, second.last) == (ONE[0].workflow, named("g1/a/proposal-1"))
    assert asked["g1/a/collect-1"].episode.workflow == named("g1/a/proposal-2")


@pytest.mark.parametrize(
    ("winner", "result"),
    [
        (results.WINNER_TIE, work.TRIAL_RESULT_TIED),
        (results.WINNER_INVALID, work.TRIAL_RESULT_UNJUDGED),
    ],
)
def test_a_tie_and_an_invalid_verdict_differ_and_both_keep_the_incumbent(winner, result):
    last = (
        World(ONE, scripted(winner=winner), generations=1).finish().payloads("incumbent_chosen")[-1]
    )
    assert (last.result, last.workflow) == (result, ONE[0].workflow)


def test_the_incumbent_is_not_always_on_one_side():
    world = World(ONE, scripted(), generations=1, search={"iterations": 11}).finish()
    pairs = [asked.verdict.pair for name, asked in world.work().items() if "trial-" in name]
    assert {pair.a.endswith("trial-0") for pair in pairs if pair.a} == {True, False}


@pytest.mark.parametrize("facts_first", [True, False])
def test_meeting_more_of_the_tasks_contract_wins_with_no_judge(facts_first):
    answer = scripted(best=("trial-0",), passed=lambda label: int(label != "trial-0"))
    world = World(ONE, answer, generations=1, judge={"facts_first": facts_first}).finish()
    assert ("g1/a/trial-1-verdict" in world.work()) != facts_first
    assert (world.payloads("incumbent_chosen")[1].result == work.TRIAL_RESULT_WON) == facts_first


def test_an_invalid_proposal_costs_an_iteration_and_is_fed_back():
    def answer(asked):
        invalid = results.WorkflowProposed(problem="no such agent")
        return invalid if asked.HasField("proposal") else scripted()(asked)

    world = World(ONE, answer, generations=1).finish()
    told = world.work()["g1/a/proposal-2"].proposal.history[-1]
    assert (told.result, told.problem) == (work.TRIAL_RESULT_INVALID, "no such agent")
    usage = world.status.usage
    assert (usage.proposals, "g1/a/trial-1" in world.work()) == (2, False)
    assert usage.input_tokens == 100 * (usage.episodes + usage.verdicts + usage.proposals)


def test_without_a_first_workflow_the_optimizer_drafts_one():
    world = World([task("a", workflow=None)], scripted(), generations=1).finish()
    assert world.work()["g1/a/proposal-0"].proposal.incumbent == ""
    assert world.status.generations[1].workflows == {"a": named("g1/a/proposal-0")}


@pytest.mark.parametrize(
    ("rule", "best", "winner", "collected"),
    [
        ("win", (), None, True),
        ("win", (), results.WINNER_TIE, False),
        ("not_lose", (), results.WINNER_TIE, True),
        ("not_lose", ("bare",), None, False),
        ("skip", ("bare",), None, True),
    ],
)
def test_a_task_is_collected_only_if_its_team_is_worth_it(rule, best, winner, collected):
    answer = scripted(best=best, winner=winner)
    world = World(ONE, answer, generations=1, collection={"against_bare": rule}).finish()
    assert ("g1/a/collect-1" in world.work()) == collected


def test_an_episode_that_fails_the_contract_is_never_trained_on_whatever_the_judge_thinks():
    answer = scripted(("collect-1", "collect-3"), lambda label: int(label != "collect-1"))
    chosen = World(ONE, answer, generations=1).finish().run.generations[1].task_states["a"].chosen
    assert (chosen.train, chosen.validation) == (["g1/a/collect-3"], ["g1/a/collect-2"])


def test_a_disqualified_episode_neither_wins_nor_is_trained_on():
    cheats = ("trial-1", "collect-1")

    def answer(asked):
        if asked.HasField("inspection"):
            return results.EpisodeInspected(disqualified=asked.inspection.episode.endswith(cheats))
        return scripted(best=cheats)(asked)

    world = World([task("a", guarded=True)], answer, generations=1).finish()
    assert world.payloads("incumbent_chosen")[1].result == work.TRIAL_RESULT_DISQUALIFIED
    assert world.work()["g1/a/selection-0"].selection.episodes == [
        "g1/a/collect-2",
        "g1/a/collect-3",
    ]


def test_each_generation_is_made_by_its_parent_and_measured_by_itself():
    world = World().finish()
    adapters = [generation.adapter_digest or "" for generation in world.status.generations]
    assert len(set(adapters)) == 3
    for name, asked in world.work().items():
        if asked.HasField("weights"):
            own = asked.task_id in ("h", "t") and asked.HasField("episode")
            assert asked.weights.adapter == adapters[int(name[1]) - (not own)]
    assert not {"h", "t"} & {w.task_id for w in world.work().values() if w.HasField("selection")}


def test_a_role_with_another_model_gets_no_adapter():
    asked = World(roles={"evaluator": {"name": "large"}}).finish().work().values()
    assert {w.HasField("weights") for w in asked if w.HasField("verdict")} == {False}
    assert {w.HasField("weights") for w in asked if w.HasField("proposal")} == {True}


@pytest.mark.parametrize(
    ("start", "workflow"), [("incumbent", named("g1/a/proposal-1")), ("first", ONE[0].workflow)]
)
def test_a_later_cycle_starts_from_the_incumbent_or_the_first_workflow(start, workflow):
    world = World(ONE, scripted(best=("trial-1",)), search={"start": start}).finish()
    assert world.work()["g2/a/trial-0"].episode.workflow == workflow


def test_a_search_only_run_collects_and_trains_nothing():
    world = World(training={"enabled": False}).finish()
    assert [g.status for g in world.status.generations] == ["base", "searched", "searched"]
    assert not [name for name in world.work() if "collect" in name or "dataset" in name]


def test_a_slow_task_holds_up_nothing_but_training():
    world = World([task("a"), task("slow")], scripted(), generations=1)
    for _ in range(100):
        world.control(world.due(slots=9))
        quick = [record for record in world.in_flight if b"/slow/" not in record]
        for record in quick:
            world.in_flight.remove(record)
            world.land(record)
    assert world.run.generations[1].task_states["a"].chosen.train
    assert "g1/dataset" not in world.work()


def test_the_papers_cycle_has_its_published_shape():
    paper = {key: value for key, value in PRESETS["paper"].items() if key != "model"}
    world = World(ONE, scripted(), generations=1, **paper).finish(slots=64)
    usage, chosen = world.status.usage, world.run.generations[1].task_states["a"].chosen
    assert (usage.proposals, usage.episodes, usage.verdicts) == (11, 1 + 11 + 1 + 18, 11 + 1 + 54)
    assert (len(chosen.train), len(chosen.validation)) == (15, 1)


@pytest.mark.parametrize(("best", "workflow"), [((), ONE[0].workflow), (("bare",), "")])
def test_the_better_of_the_team_and_the_bare_model_can_be_collected(best, workflow):
    world = World(ONE, scripted(best), generations=1, collection={"against_bare": "better"})
    assert world.finish().work()["g1/a/collect-1"].episode.workflow == workflow
    assert world.status.generations[1].status == "promoted"
