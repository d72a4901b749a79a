import asyncio
import re
from contextlib import closing
from functools import cache

import pytest

from massloop.adapters.artifacts.key_value import KeyValueStore
from massloop.adapters.home import Home
from massloop.adapters.log import replay, snapshots
from massloop.adapters.log.follower import Follower
from massloop.adapters.log.open import open_log
from massloop.adapters.log.replay import Replay
from massloop.adapters.log.snapshots import Snapshots
from massloop.client.history import History
from massloop.client.source import LocalSource
from massloop.errors import DamagedLogError
from massloop.state import events
from massloop.state.ledger import Ledger, TreeHead
from massloop.v1.events_pb2 import SignedEvent
from massloop.v1.results_pb2 import HandoffChecked
from tests.support.likeness import likeness
from tests.support.world import KEYS, World, task

FORGERIES = ["result", "late tokens", "later release", "stranger's result", "stranger's tokens"]


def forged(record, change):
    event, signed = events.event_of(record), SignedEvent.FromString(record)
    change(event)
    signed.body = event.SerializeToString()
    return signed.SerializeToString()


@cache
def history(forgery=None):
    """A run whose log has one record that only its signature or its key speaks against."""
    world = World([task("a")], generations=1)
    world.control(world.due())
    lost, _ = world.run.running.values()
    late = world.report(lost, HandoffChecked())
    world.abandon(lost)
    fakes = {
        "result": forged(world.in_flight[1], lambda event: setattr(event.attempt, "step", 6)),
        "late tokens": forged(late, lambda event: setattr(event.attempt, "input_tokens", 9_999)),
        "later release": forged(late, lambda event: setattr(event, "format", 99)),
    }
    for name, like in (("result", "result"), ("tokens", "late tokens")):
        fakes[f"stranger's {name}"] = events.sign(events.event_of(fakes[like]), KEYS["stranger"])
    if forgery:
        assert re.search("its signature does not match|name its key", world.land(fakes[forgery]))
    assert world.land(late) == "that attempt is over"
    assert world.finish().run.late.input == 100
    return world


def test_only_its_own_service_can_add_to_an_abandoned_attempts_bill():
    world = World([task("a")], generations=1)
    world.control(world.due())
    lost, _ = world.run.running.values()
    late = world.report(lost, HandoffChecked())
    world.abandon(lost)
    event = events.event_of(late)
    event.emitter = "trainer"
    world.land(events.sign(event, KEYS["trainer"]))
    assert world.run.late.input == 0
    world.land(late)
    assert world.run.late.input == 100


@pytest.fixture(autouse=True)
def _often(monkeypatch):
    monkeypatch.setattr(replay, "SNAPSHOT_RECORDS", 10)


@pytest.fixture
def checks(monkeypatch):
    """An item for each signature that is checked."""
    made, verifier = [], events._verifier
    monkeypatch.setattr(events, "_verifier", lambda key: made.append(key) or verifier(key))
    return made


@pytest.fixture
def log(tmp_path):
    with closing(open_log(str(tmp_path / "log"))) as log:
        yield log


@pytest.fixture
def ours(tmp_path):
    return Snapshots(KeyValueStore.in_folder(tmp_path / "store"), "controller", KEYS["controller"])


def restarted(log, store, checkpoints=None):
    with closing(Replay(log, store)) as reading:
        reading.advance(checkpoints)
    return [likeness(state, {}) for state in reading.ledger.states.values()]


def checked(name, records):
    ledger = Ledger(lambda mandate: records)
    for record in records:
        ledger.land(name, record)
    return likeness(ledger.states[name], {})


def upgrade(monkeypatch):
    monkeypatch.setattr(snapshots, "fingerprint", lambda: bytes(32))


def test_after_an_upgrade_only_the_grant_the_tail_and_late_reports_are_checked(
    log, ours, checks, monkeypatch
):
    world = history()
    log.append(world.state.id, *world.log[:-3])
    restarted(log, ours)
    log.append(world.state.id, *world.log[-3:])
    upgrade(monkeypatch)
    expected = checked(world.state.id, world.log)
    checks.clear()
    assert restarted(log, ours) == [expected]
    assert len(checks) == 3 + 3


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_forgery_gains_nothing_where_signatures_are_skipped(forgery, log, ours, monkeypatch):
    world = history(forgery)
    log.append(world.state.id, *world.log)
    expected = [checked(world.state.id, world.log)]
    assert restarted(log, ours) == expected
    upgrade(monkeypatch)
    assert restarted(log, ours, {world.state.id: TreeHead.of(world.state)}) == expected


def test_a_record_that_was_changed_since_it_was_checked_is_named(log, ours, monkeypatch, tmp_path):
    world = history()
    name = world.state.id
    log.append(name, *world.log)
    restarted(log, ours)
    upgrade(monkeypatch)
    records = [*world.log[:-1], forged(world.log[-1], lambda event: setattr(event, "time_ms", 1))]
    with closing(open_log(str(tmp_path / "changed"))) as changed:
        changed.append(name, *records)
        with closing(Replay(changed, ours)) as reading:
            reading.advance({name: TreeHead.of(world.state)})
    with pytest.raises(DamagedLogError, match=f"record {len(records)}"):
        reading.ledger.require_whole()


def test_the_thread_that_writes_a_snapshot_takes_the_live_readers_word(log, ours, checks):
    world = history()

    async def follow():
        following = Follower(log, ours)
        await following.catch_up()
        log.append(world.state.id, *world.log)
        checks.clear()
        await following.catch_up()
        await following.wait_for_snapshot()

    asyncio.run(follow())
    assert len(checks) == len(world.log) + 3
    assert ours.load().verified == {world.state.id: TreeHead.of(world.state)}


@pytest.mark.parametrize("forgery", [None, "result"])
def test_the_replay_command_takes_its_sources_word(forgery, tmp_path, checks):
    world, home = history(forgery), Home(tmp_path / "home")
    store = home.key_values("snapshots", sealed=True)
    with closing(home.open_log()) as log:
        log.append(world.state.id, *world.log)
        restarted(log, Snapshots(store, "controller", home.key("controller")))
    checks.clear()
    assert History(LocalSource(home), world.status).replay(None) == world.status
    assert len(checks) > len(world.log) if forgery else len(checks) == 3
