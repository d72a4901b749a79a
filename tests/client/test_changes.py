import pytest

from massloop.domain.records import Episode, Opinion, Verdict
from massloop.v1 import events_pb2 as events
from massloop.v1 import governance_pb2 as governance
from massloop.v1.results_pb2 import EpisodeFinished
from massloop_console.changes import change_in
from tests.support.browsing import browsing
from tests.support.scripted_world import killing, scripted
from tests.support.stored_world import StoredWorld


def test_a_change_whose_workflow_was_erased_can_still_be_found_and_so_rejected(tmp_path):
    world = StoredWorld(tmp_path, affecting, terms={"standing": {}}).finish()
    request = next(iter(world.run.waiting.values())).request
    world.store.delete(request.subject)
    change = world.saved().change(request.change)
    assert (change.status, request.subject in change.difference) == ("waiting", True)


def affecting(work):
    if work.HasField("review"):
        return governance.ChangeClassified(change_class=2, aspects=["team"], agents=2)
    return None


def test_a_change_on_trial_is_void_once_its_run_is_cancelled(tmp_path):
    world = StoredWorld(tmp_path, affecting, terms={"gate": "before_adoption"})
    while not world.payloads("change_classified"):
        world.control(world.due())
        if world.in_flight:
            world.land(world.in_flight.pop(0))
    assert [change.status for change in world.saved().changes("r")] == ["on_trial"]
    assert on_its_page(world) == "on_trial"
    world.land(world.record(events.RunCancelled()))
    assert [change.status for change in world.saved().changes("r")] == ["void"]
    assert on_its_page(world) == "void"


def on_its_page(world):
    (change,) = world.saved().changes("r")
    with browsing(world.home.path) as browser:
        return change_in(browser.console.follower.view.runs["r"], change.id).status


def test_a_change_can_be_listed_though_the_episode_that_speaks_for_it_was_set_aside(tmp_path):
    terms = {"gate": "before_adoption", "standing": {}}
    world = StoredWorld(tmp_path, affecting, terms=terms, search={"strategy": "staged"}, seed=1)
    killing(world, lambda name: "@all" in name and "proposal" not in name, rounds=12)
    (change,) = world.saved().changes("r")
    assert (change.status, change.evidence["proposed"]["outcome"]) == ("waiting", "set_aside")


@pytest.mark.parametrize(("strategy", "winner"), [("incumbent", "trial-1"), ("pooled", "again-2")])
def test_a_waiting_change_shows_the_verdict_that_it_won_and_a_loser_is_not_adopted(
    tmp_path, strategy, winner
):
    def answer(work):
        if work.HasField("episode"):
            tree = world.tree(answer=work.id)
            made = Episode(
                task_id="a", workflow=None, outcome="completed", workspace=tree, trajectory=tree
            )
            return EpisodeFinished(outcome=1, episode=world.store.put_document(made))
        if not work.HasField("verdict"):
            return affecting(work)
        reached = scripted(best=("trial-1" if work.scope == "a" else "trial-0",))(work)
        opinion = Opinion(swapped=False, winner="a", reasons=work.id)
        reached.verdict = world.store.put_document(Verdict(model="m", opinions=(opinion,)))
        return reached

    terms = {"gate": "before_adoption", "standing": {}}
    search = {"strategy": strategy, "iterations": 1}
    world = StoredWorld(tmp_path, answer, terms=terms, search=search)
    changes = {change.origin: change for change in world.finish().saved().changes("r")}
    assert {origin: change.status for origin, change in changes.items()} == {
        "g1/a/proposal-1": "waiting",
        "g1/b/proposal-1": "not_adopted",
    }
    verdict = f"g1/a/{winner}-verdict"
    assert changes["g1/a/proposal-1"].evidence["judge"] == {
        "verdict": verdict,
        "reasons": [verdict],
    }
