from massloop.v1 import events_pb2 as events
from massloop.v1 import governance_pb2 as governance
from massloop_console.changes import change_in
from tests.method.test_long_runs import killing
from tests.support.browsing import browsing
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
        return change_in(browser.console.follower.snapshot.runs["r"], change.id).status


def test_a_change_can_be_listed_though_the_episode_that_speaks_for_it_was_set_aside(tmp_path):
    terms = {"gate": "before_adoption", "standing": {}}
    world = StoredWorld(tmp_path, affecting, terms=terms, search={"strategy": "staged"}, seed=1)
    killing(world, lambda name: "@all" in name and "proposal" not in name, rounds=12)
    (change,) = world.saved().changes("r")
    assert (change.status, change.evidence["proposed"]["outcome"]) == ("waiting", "set_aside")
