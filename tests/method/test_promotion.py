"""A candidate goes into service only if it measures no worse."""

import pytest

from massloop.v1 import results_pb2 as results
from massloop.v1.work_pb2 import PURPOSE_MEASUREMENT
from tests.support.scripted_world import scripted
from tests.support.world import World, named, result_of, task

SEARCH_ONLY = {"training": {"enabled": False}}
STAGED = {"strategy": "staged", "staged": {"blocks": [], "rounds": 1, "repeats": 1}}


def held(count, split="holdout", **fields):
    return [task(f"{split}{number}", split, **fields) for number in range(count)]


def generation_of(work):
    return int(work.id.partition("/")[0][1:])


def scoring(*right, test=None, **others):
    """Generation N gets `right[N]` of the numbered tasks right. `others` answer a kind of work."""

    def answer(work):
        kind = work.WhichOneof("kind")
        if kind == "inspection" and work.task_id[-1].isdigit():
            counts = test if work.task_id.startswith("test") else right
            correct = int(work.task_id[-1]) < counts[generation_of(work)]
            return results.EpisodeInspected(measures={"correct": correct})
        return (kind in others and others[kind](work)) or scripted()(work)

    return answer


def outcomes(world):
    return [(each.status, each.parent) for each in world.finish().status.generations[1:]]


def test_worse_weights_are_rejected_with_their_figures_and_the_run_goes_on_from_the_parent():
    world = World([task("a"), *held(8)], scoring(2, 7, 0, 7), generations=3)
    assert outcomes(world) == [("promoted", 0), ("rejected", 1), ("promoted", 1)]
    rejected = world.status.generations[2]
    assert rejected.rejection == "correct fell from 0.875 to 0 on 8 tasks"
    assert [(s.basis, s.before, s.after) for s in rejected.holdout] == [("answers", 0.875, 0)]
    assert (world.status.status, world.run.withdrawn()) == ("completed", [rejected.adapter_digest])


def test_small_steps_down_cannot_add_up():
    tasks, falling = [task("a"), *held(10)], scoring(10, 9, 8, 7)
    assert outcomes(World(tasks, falling, generations=3)) == [("rejected", 0)] * 3

    standing = {"promotion": True, "max_drop": 0.15, "contracts": "any", "agents": 9}
    tolerant = World(tasks, falling, generations=3, terms={"standing": standing})
    assert outcomes(tolerant) == [("promoted", 0), ("waiting", 1)]


def test_the_test_split_chooses_nothing():
    tasks = [task("a"), *held(4), *held(9, "test")]
    fell = World(tasks, scoring(1, 1, test=(9, 0)), generations=1)
    assert outcomes(fell) == [("promoted", 0)]
    assert (fell.status.result.verdict, fell.status.result.after) == ("worse", 0)

    rose = World(tasks, scoring(1, 0, test=(0, 9)), generations=1)
    assert outcomes(rose) == [("rejected", 0)]
    assert rose.status.generations[1].measurements["test"].scores["correct"].mean == 1
    assert (rose.status.result.verdict, rose.status.result.after) == ("same", 0)


@pytest.mark.parametrize("spoilt", [{"disqualified": True}, {"measure_error": "it crashed"}])
def test_a_candidate_gains_nothing_by_losing_a_score(spoilt):
    def answer(work):
        if work.id == "g1/holdout0/holdout-inspection":
            return results.EpisodeInspected(**spoilt)
        return scoring(2, 2)(work)

    assert outcomes(World([task("a"), *held(2)], answer, generations=1)) == [("rejected", 0)]


def measured_as(**fields_by_generation):
    def episode(work):
        if work.purpose == PURPOSE_MEASUREMENT:
            made = result_of(work)
            made.checks_passed, made.checks_total = fields_by_generation[f"g{generation_of(work)}"]
            return made
        return None

    return scoring(episode=episode)


def test_a_project_with_no_holdout_gets_one_and_is_scored_by_its_contract():
    tasks = [task(name) for name in "abcdefghi"]
    world = World(tasks, measured_as(g0=(0, 2), g1=(2, 2), g2=(1, 2)), draw_holdout=True)
    assert outcomes(world) == [("promoted", 0), ("rejected", 1)]
    assert len(drawn := world.status.held_out) == 3
    assert [score.basis for score in world.status.generations[2].holdout] == ["contract"]
    used = {work.task_id for work in world.work().values() if work.purpose != PURPOSE_MEASUREMENT}
    assert used - {""} == set("abcdefghi") - set(drawn)


def test_a_holdout_task_that_is_added_counts_at_once():
    world = World([task("a")], scoring(), generations=1).finish()
    world.amend(tasks=[task("a"), *held(1)], limits={"generations": 2})
    world.answer = lambda work: (
        results.EpisodeInspected(measures={"correct": "baseline" in work.id})
        if work.HasField("inspection")
        else scripted()(work)
    )
    assert world.resume(generations=2) == ""
    assert outcomes(world) == [("promoted", 0), ("rejected", 1)]
    assert world.work()["g2/holdout0/baseline"].weights == world.run.generations[1].weights


@pytest.mark.parametrize(("knows", "status"), [(True, "rejected"), (False, "promoted")])
def test_the_judge_scores_a_holdout_only_once_it_has_passed_its_test(knows, status):
    def answer(work):
        if work.verdict.damage:
            return results.VerdictReached(winner=(1 if work.verdict.a else 2) if knows else 3)
        if work.id.endswith("/opinion"):
            return results.VerdictReached(winner=1 if work.verdict.pair.a.startswith("g0") else 2)
        return measured_as(g0=(0, 0), g1=(0, 0))(work)

    tasks = [task("a"), *held(3, sealed=None)]
    world = World(tasks, answer, generations=1, judge={"tests": 5})
    assert outcomes(world) == [(status, 0)]
    assert [score.basis for score in world.status.generations[1].holdout] == ["judge"] * knows
    assert world.status.result.verdict == "unknown"
    assert ("nothing could be measured" in world.status.result.detail) != knows


@pytest.mark.parametrize(
    ("right", "lost", "status"), [(74, 6, "rejected"), (76, 4, "promoted"), (74, 20, "promoted")]
)
def test_weights_that_forget_are_rejected(right, lost, status):
    def training(work):
        kept = {"questions": 100, "base": 80, "right": right, "lost": lost}
        trained = result_of(work)
        trained.retention.CopyFrom(results.Retention(**kept, gained=lost - 80 + right))
        return trained

    world = World([task("a"), *held(2)], scoring(0, 2, training=training), generations=1)
    assert outcomes(world) == [(status, 0)]
    assert ("74 of 100 plain" in world.status.generations[1].rejection) == (status == "rejected")


def shared_search(*right, **options):
    first = {"workflow": named("first")}
    tasks = [task("a", **first), task("b", **first), *held(4, **first), *held(8, "test", **first)]

    def episode(work):
        made = result_of(work)
        made.checks_passed = int(work.episode.workflow != named("first"))
        return made

    def proposal(work):
        return results.WorkflowProposed(workflow=named("found"))

    answer = scoring(*right, test=[2 * n for n in right], episode=episode, proposal=proposal)
    search = STAGED | {"staged": STAGED["staged"] | {"score": "checks"}}
    return World(tasks, answer, search=search, **SEARCH_ONLY, **options)


@pytest.mark.parametrize(("after", "status", "serving"), [(4, "searched", 1), (0, "rejected", 0)])
def test_a_shared_workflow_is_measured_against_the_users_own(after, status, serving):
    world = shared_search(1, after, generations=1)
    assert outcomes(world) == [(status, 0)]
    assert world.status.serving == serving
    before, found = (world.work()[f"g{n}/holdout0/holdout"].episode.workflow for n in (0, 1))
    assert (before, found) == (named("first"), world.status.generations[1].workflows["a"])
    assert before != found
    assert (world.status.result.before, world.status.result.after) == (0.25, 1 if serving else 0.25)


def test_a_search_that_finds_nothing_new_keeps_its_parents_scores():
    world = shared_search(3, 4)
    assert outcomes(world) == [("searched", 0), ("searched", 1)]
    first, second = world.status.generations[1:]
    assert (second.workflows, second.measurements) == (first.workflows, first.measurements)
    assert not [name for name in world.work() if name.startswith(("g2/holdout", "g2/test"))]


@pytest.mark.parametrize(("right", "status"), [(True, "searched"), (False, "rejected")])
def test_a_workflow_for_one_task_is_measured_on_that_task(right, status):
    def answer(work):
        if work.HasField("inspection"):
            return results.EpisodeInspected(measures={"reward": right or "baseline" in work.id})
        return scripted(best=("trial-1",))(work)

    tasks = [task(name, sealed=named(name)) for name in "abc"]
    world = World(tasks, answer, generations=1, draw_holdout=True, **SEARCH_ONLY)
    assert outcomes(world) == [(status, 0)]
    assert (world.status.held_out, world.status.generations[1].holdout[0].tasks) == ([], 3)
    assert world.work()["g1/a/baseline"].episode.workflow == named("first", "a")


def until(world, reached):
    while not reached():
        world.control(world.due(slots=1))
        if world.in_flight and not reached():
            world.land(world.in_flight.pop(0))
    world.in_flight.clear()
    return world.state.sequence


def by_label(**right):
    """The score of each measured episode, by a part of its id."""

    def answer(work):
        if work.HasField("inspection"):
            score = next(value for label, value in right.items() if label in work.id)
            return results.EpisodeInspected(measures={"correct": score})
        return scripted(best=("trial-1",))(work)

    return answer


def test_weights_are_not_credited_with_what_a_workflow_gained_before_a_fork():
    tasks = [task(name, sealed=named(name)) for name in "abcdef"] + held(1)
    scores = by_label(**{"holdout0/baseline": 1}, candidate=1, baseline=0, g1=0)
    world = World(tasks, scores, generations=1, **SEARCH_ONLY)
    at = until(world, lambda: any(each.measured for each in world.run.generations[1].held.values()))
    assert world.fork("f", at, training={"enabled": True}) == ""
    assert outcomes(world) == [("rejected", 0)]
    assert world.status.generations[1].rejection == "correct fell from 1 to 0 on 1 task"


def test_a_fork_trains_no_weights_for_a_generation_that_is_measured_as_a_workflow():
    world = World([task("a"), task("b"), *held(2)], scripted(), generations=1, search=STAGED)
    at = until(world, lambda: not world.run.generations[1].unfinished["train"])
    assert world.fork("off", at, **SEARCH_ONLY) == ""
    at = until(world, lambda: world.run.generations[1].measuring)
    assert world.fork("on", at, training={"enabled": True}) == ""
    assert world.finish().status.stop_reason == "completed"
    assert world.status.generations[1].adapter_digest is None


@pytest.mark.parametrize(
    ("changes", "status"),
    [({"episode": {"max_tokens": 900}}, "rejected"), ({"training": {"steps": 9}}, "promoted")],
)
def test_a_candidate_and_its_parent_are_measured_under_the_same_settings(changes, status):
    world = World([task("a"), *held(1)], by_label(baseline=0.9, g0=0, g1=0.2, g2=0.5))
    at = until(world, lambda: world.run.serving == 1)
    assert world.fork("f", at, **changes) == ""
    assert outcomes(world) == [("promoted", 0), (status, 1)]


@pytest.mark.parametrize(("trained", "status"), [(False, "promoted"), (True, "searched")])
def test_a_cycle_that_was_made_for_the_other_goal_is_begun_again(trained, status):
    options = {"training": {"enabled": trained}, "collection": {"against_bare": "skip"}}
    world = World([task("a")], scripted(), generations=1, **options)
    at = until(world, lambda: not world.run.generations[1].unfinished["train"])
    assert world.fork("f", at, training={"enabled": not trained}) == ""
    assert outcomes(world) == [("abandoned", 0), (status, 0)]


def test_a_narrower_fork_does_not_go_on_measuring_a_wider_team():
    world = shared_search(1, 4, 4, generations=1)
    at = until(world, lambda: world.run.generations[1].measuring)
    assert world.fork("f", at, search={"max_agents": 2}) == ""
    assert outcomes(world) == [("abandoned", 0), ("searched", 0)]


def test_weights_that_make_nothing_are_rejected_with_no_answer_contract_or_judge():
    def episode(work):
        made = measured_as(g0=(0, 0), g1=(0, 0))(work)
        if work.id.startswith("g1/holdout"):
            made.outcome = results.OUTCOME_EMPTY
        return made

    world = World([task("a"), *held(3, sealed=None)], scoring(episode=episode), generations=1)
    assert outcomes(world) == [("rejected", 0)]
    assert world.status.generations[1].rejection == "answered fell from 1 to 0 on 3 tasks"


@pytest.mark.parametrize(("best", "warns"), [("g1/a/trial-1", True), ("", False)])
def test_unmeasured_is_said_of_a_new_workflow_for_as_long_as_it_serves(best, warns):
    def answer(work):
        if work.HasField("verdict"):
            pair = work.verdict.pair
            return results.VerdictReached(winner={pair.a: 1, pair.b: 2}.get(best, 3))
        return measured_as(g1=(0, 0), g2=(0, 0))(work)

    for generations in (1, 2):
        status = World([task("a")], answer, generations=generations, **SEARCH_ONLY).finish().status
        found = [each.message[:12] for each in status.warnings if each.code == "unmeasured"]
        assert (status.serving, found) == (generations, ["generation 1"] * warns)
        assert ("may be worse" in status.result.detail) == warns


@pytest.mark.parametrize(
    ("right", "patience", "cycles"),
    [((2, 5, 5, 4, 6, 7), 2, 3), ((2, 5, 5, 4, 6, 7), 3, 5), ((2, 2, 2, 2, 2, 2), 0, 5)],
)
def test_a_run_is_complete_once_its_generations_stop_gaining(right, patience, cycles):
    world = World([task("a"), *held(8)], scoring(*right), generations=5, patience=patience)
    assert (len(outcomes(world)), world.status.stop_reason) == (cycles, "completed")
    assert ("gained nothing" in world.status.detail) == (cycles < 5)
    assert bool(world.resume(patience=0)) == (cycles == 5)
    assert len(outcomes(world)) == 5


@pytest.mark.parametrize(
    ("same", "right", "outcome"), [(20, 5, "rejected"), (12, 5, "promoted"), (20, 18, "promoted")]
)
def test_weights_that_collapse_onto_one_answer_are_rejected_unless_it_is_right(
    same, right, outcome
):
    def answer(work):
        if not work.task_id.startswith("holdout"):
            return scripted()(work)
        number, trained = int(work.task_id.removeprefix("holdout")), generation_of(work)
        if work.HasField("inspection"):
            return results.EpisodeInspected(
                measures={"correct": number < (right if trained else 4)}
            )
        result = scripted()(work)
        if work.HasField("episode"):
            result.answer = 1 if trained and number < same else 2 + number % 4
        return result

    world = World([task("a"), *held(20)], answer, generations=1)
    assert outcomes(world) == [(outcome, 0)]
    collapsed = "giving one answer to 20 of 20 tasks (its parent, 5)"
    assert (collapsed in world.status.generations[1].rejection) == (outcome == "rejected")
