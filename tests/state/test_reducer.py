"""What the state refuses, whatever the method."""

import pytest

from massloop.errors import InputError, UpgradeError
from massloop.state.events import open_record, sign, with_payload
from massloop.state.ledger import Ledger
from massloop.state.run import State
from massloop.v1 import events_pb2 as events
from massloop.v1 import results_pb2 as results
from tests.support.world import KEYS, World, result_of, task


@pytest.fixture
def world():
    world = World()
    world.control(world.due())
    return world


def first(world):
    held = next(iter(world.run.running.values()))
    return held, result_of(held.work)


def flipped(record):
    return record[:20] + bytes([record[20] ^ 1]) + record[21:]


WRONG = {
    "not an event": lambda w, held, result: b"rubbish",
    "signature": lambda w, held, result: flipped(w.report(held, result)),
    "does not name its key": lambda w, held, result: w.report(held, result, signer="stranger"),
    "cannot report": lambda w, held, result: w.report(held, result, emitter="optimizer"),
    "cannot report that": lambda w, held, result: w.report(held, results.DatasetBuilt()),
    "another mandate": lambda w, held, result: w.report(held, result, mandate="0" * 64),
    "has not started": lambda w, held, result: w.report(held, result, run="other"),
    "its assignment": lambda w, held, result: w.report(held, result, cause=1),
    "granted already": lambda w, held, result: w.log[0],
    "started already": lambda w, held, result: w.log[1],
    "not waiting": lambda w, held, result: w.log[4],
    "outdated position": lambda w, *_: w.log[3],
    "names no method": lambda w, *_: w.record(events.CycleAbandoned(), generation=1, method=""),
    "only the controller": lambda w, held, result: w.record(events.RunPaused(), "executor"),
    "was decided from": lambda w, *_: w.record(events.GenerationPromoted(), generation=1),
    "outdated": lambda w, *_: w.record(events.RunStopped(reason=1)),
}


@pytest.mark.parametrize("reason", WRONG)
def test_a_wrong_event_is_rejected_and_changes_nothing(world, reason):
    before = world.status
    assert reason in world.land(WRONG[reason](world, *first(world)))
    assert world.status == before
    assert world.land(world.in_flight[0]) == ""
    assert world.status.events == before.events + 1
    assert world.status.state_digest != before.state_digest


def test_a_workflow_that_nobody_has_reviewed_is_not_executed(world):
    work = next(iter(world.plan.queued["executor"].values())).work.__deepcopy__({})
    work.episode.workflow = "sha256:other"
    record = world.record(events.WorkAssigned(work=work, attempt=1), generation=1)
    assert "no consent" in world.land(record)


def test_a_frozen_executor_that_wakes_is_charged_once_and_not_heard(world):
    held, result = first(world)
    world.land(world.report(held, results.HandoffChecked(snapshot="sha256:s"), step=1))
    late = world.report(held, result)
    world.abandon(held)
    world.control(world.due(slots=99))

    held = world.run.running[held.work.id]
    assert (held.attempt, held.resume_from) == (2, "sha256:s")
    assert "is over" in world.land(late)
    assert "is over" in world.land(late)
    assert (world.status.usage.input_tokens, world.status.usage.episodes) == (100, 0)


def test_a_repeated_step_is_rejected(world):
    handoff = world.report(first(world)[0], results.HandoffChecked(), step=1)
    assert world.land(handoff) == ""
    assert "repeats" in world.land(handoff)


def test_a_selector_cannot_pick_an_episode_that_it_was_not_offered():
    def answer(work):
        return results.EpisodesRanked(train=["g0/t/test"]) if work.HasField("selection") else None

    world, reasons = World(answer=answer), []
    while not any(reasons):
        world.control(world.due())
        reasons = [world.land(world.in_flight.pop()) for _ in range(len(world.in_flight))]
    assert "it does not answer its work" in reasons


def test_a_pause_keeps_what_was_in_hand_and_an_old_resume_cannot_be_played_again(world):
    world.resume()
    old = world.log[-1]
    assert world.land(world.record(events.RunPaused(), cause=world.run.switched)) == ""
    assert world.land(world.in_flight.pop()) == ""
    assert "past that point" in world.land(old)
    assert (world.status.status, world.status.stop_reason, world.due()) == ("paused", "", [])


def test_a_resume_cannot_change_what_results_depend_on(world):
    assert "change to seed" in world.resume(seed=9)
    assert world.resume(executors={"slots": 9}) == ""


def test_a_run_cannot_go_past_its_mandate(world):
    wider = world.settings.model_copy(update={"generations": 3}).to_json()
    started = events.RunStarted(goal=events.GOAL_LOOP, settings_json=wider)
    assert "does not allow its generations" in world.land(world.record(started, run="second"))


def test_only_the_principal_can_grant(world):
    forged = sign(open_record(world.log[0])[0], KEYS["stranger"])
    world.state = State(world.state.id)
    assert "not signed by its principal" in world.land(forged)
    assert "has not been granted" in world.land(world.log[1])


def from_the_future(world, change):
    header = events.Event(mandate=world.state.id, run="r", emitter="controller")
    event = with_payload(header, events.RunPaused())
    change(event)
    return event


@pytest.mark.parametrize(
    "change",
    [
        lambda event: setattr(event, "format", 3),
        lambda event: event.ClearField("run_paused"),
        lambda event: event.run_paused.MergeFromString(b"\x78\x01"),
        lambda event: setattr(event.run_stopped, "reason", 99),
        lambda event: setattr(event.run_resumed, "settings_json", '{"new_key": 1}'),
    ],
)
def test_a_later_release_halts_the_fold_only_when_rightly_signed(world, change):
    event = from_the_future(world, change)
    world.land(sign(event, KEYS["stranger"]))
    assert not world.state.halted
    assert "upgrade massloop" in world.land(sign(event, KEYS["controller"]))
    assert "upgrade massloop" in world.land(world.in_flight[0])

    ledger = Ledger(lambda mandate: [])
    for record in world.log:
        ledger.land(world.state.id, record)
    with pytest.raises(UpgradeError):
        ledger.find("r")


def test_a_run_is_found_by_a_unique_prefix_or_as_the_last():
    world, ledger = World([task("a")]), Ledger(lambda mandate: [])
    for name in ("ab1", "ab2"):
        world.land(world.record(world.accepted[1].run_started, run=name))
    for record in world.log:
        ledger.land(world.state.id, record)
    assert [ledger.find(name)[1].id for name in ("ab1", "r", "last")] == ["ab1", "r", "ab2"]
    for name, message in (("ab", "several"), ("z", "no run is named"), ("", "no run is named")):
        with pytest.raises(InputError, match=message):
            ledger.find(name)
