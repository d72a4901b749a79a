import pytest

from massloop.v1 import governance_pb2 as governance
from massloop.v1 import results_pb2 as results
from massloop.v1 import work_pb2 as work
from tests.support.scripted_world import scripted
from tests.support.world import World, named, task

FIRST = task("a").workflow


def pooled(answer, iterations=3, width=1, tasks=None, **settings):
    search = {"strategy": "pooled", "iterations": iterations, "width": width}
    settings = {"generations": 1, "collection": {"reuse": True}, **settings}
    return World(tasks or [task("a")], answer, search=search, **settings).finish()


def winner(world):
    return world.status.generations[1].workflows["a"]


def episodes(world):
    return [name.split("/")[2] for name, asked in world.work().items() if asked.HasField("episode")]


def test_proposals_build_on_the_leader_which_is_adopted_only_after_a_second_run():
    world = pooled(scripted(best=("again-4", "trial-2", "trial-0")))
    parents = [world.work()[f"g1/a/proposal-{n}"].proposal.incumbent for n in (1, 2, 3)]
    assert parents == [FIRST, FIRST, named("g1/a/proposal-2")]
    adopted = [chosen.workflow for chosen in world.payloads("incumbent_chosen")]
    assert adopted == [FIRST] * 4 + [named("g1/a/proposal-2")]


def test_a_lucky_episode_does_not_survive_a_bad_second_run():
    order = ("trial-3", "trial-0", "trial-1", "trial-2", "again-4")
    world = pooled(scripted(best=order))
    assert world.work()["g1/a/again-4"].episode.workflow == named("g1/a/proposal-3")
    assert winner(world) == FIRST


def test_each_episode_meets_several_earlier_ones_and_its_sibling():
    asked = pooled(scripted(best=("trial-0",)), iterations=4, width=2).work().values()
    pairs = [{w.verdict.pair.a, w.verdict.pair.b} for w in asked if "trial-4-verdict" in w.id]
    assert sorted(min(pair)[-1] for pair in pairs) == ["0", "1", "2", "3"]


def test_a_round_asks_for_its_proposals_at_once():
    world = World([task("a")], scripted(), search={"strategy": "pooled", "width": 2})
    while not world.plan.queued["optimizer"]:
        world.control(world.due())
        if world.in_flight:
            world.land(world.in_flight.pop(0))
    assert list(world.plan.queued["optimizer"]) == ["g1/a/proposal-1", "g1/a/proposal-2"]


@pytest.mark.parametrize("width", [1, 3])
def test_a_duplicate_is_never_executed(width):
    def answer(asked):
        if asked.HasField("proposal"):
            return results.WorkflowProposed(workflow=FIRST if "-3" in asked.id else named("same"))
        return scripted(best=("trial-0",))(asked)

    world = pooled(answer, width=width)
    assert [label for label in episodes(world) if "trial" in label] == ["trial-0", "trial-1"]
    found = [t.result for chosen in world.payloads("incumbent_chosen") for t in chosen.trials]
    assert found[2:] == [work.TRIAL_RESULT_DUPLICATE] * 2


@pytest.mark.parametrize(
    ("best", "reused"), [(("trial-0",), "trial-0"), (("trial-1", "again-4"), "again-4")]
)
def test_collection_reuses_episodes_but_not_the_one_that_won_the_lead(best, reused):
    world = pooled(scripted(best=best))
    offered = world.work()["g1/a/selection-0"].selection
    assert offered.episodes == [f"g1/a/{label}" for label in (reused, "collect-1", "collect-2")]
    assert not offered.comparisons


def test_a_leader_that_cheats_in_its_second_run_gives_way_to_the_next():
    def answer(asked):
        if asked.HasField("inspection"):
            return results.EpisodeInspected(disqualified="again-4" in asked.id)
        return scripted(best=("trial-3", "again-5", "trial-1"))(asked)

    assert winner(pooled(answer, tasks=[task("a", guarded=True)])) == named("g1/a/proposal-1")


@pytest.mark.parametrize("approved", [True, False])
def test_before_adoption_a_person_is_asked_about_the_whole_difference(approved):
    def answer(asked):
        if asked.HasField("review") and asked.review.before == FIRST:
            kind = governance.CHANGE_CLASS_SCOPE_AFFECTING
            return governance.ChangeClassified(change_class=kind, aspects=["team"], agents=2)
        return scripted(best=("again-3", "trial-2", "trial-1", "trial-0"))(asked)

    terms = {"gate": "before_adoption", "standing": {"promotion": True}}
    world = pooled(answer, iterations=2, terms=terms)
    (change,) = world.run.waiting.values()
    best = named("g1/a/proposal-2")
    assert (change.request.before, change.request.subject) == (FIRST, best)
    world.answer_change(change.request, approved)
    if not approved:
        (change,) = world.finish().run.waiting.values()
        assert change.request.subject == named("g1/a/proposal-1")
        world.answer_change(change.request, approved)
    assert winner(world.finish()) == (best if approved else FIRST)


def test_the_incumbent_and_the_lessons_go_on_to_the_next_generation():
    world = pooled(scripted(best=("again-4", "trial-1")), generations=2)
    assert world.work()["g2/a/trial-0"].episode.workflow == named("g1/a/proposal-1")
    lessons = world.work()["g2/a/proposal-1"].proposal.lessons
    assert (lessons[0].episode_id, lessons[0].result) == ("g1/a/trial-1", work.TRIAL_RESULT_WON)


def test_a_long_search_keeps_its_notes_and_the_optimizers_history_bounded():
    sizes = []

    def answer(asked):
        if asked.HasField("proposal"):
            sizes.append(len(world.run.generations[1].task_states["a"].notes))
        return scripted(best=("trial-1", "trial-0"))(asked)

    search = {"strategy": "pooled", "iterations": 50, "opponents": 1}
    world = World([task("a")], answer, search=search, generations=1)
    history = world.finish().work()["g1/a/proposal-50"].proposal.history
    assert (len(history), history[0].iteration, history[-1].iteration) == (32, 1, 49)
    assert sizes[-1] < 1.2 * sizes[12]
