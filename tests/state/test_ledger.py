"""A log on which a stranger has granted a mandate, and started a run under it."""

import pytest

from massloop.errors import InputError, UpgradeError
from massloop.state.events import FORMAT, public_key
from massloop.state.ledger import Ledger
from massloop.v1.events_pb2 import GOAL_EPISODE, GOAL_LOOP, RunStarted
from tests.support.world import KEYS, World

TRUSTED = public_key(KEYS["principal"])


def start(world, name, goal=GOAL_LOOP, **header):
    started = RunStarted(goal=goal, settings_json=world.settings.to_json())
    world.land(world.record(started, run=name, **header))


def replayed(*worlds):
    ledger = Ledger(lambda mandate: ())
    ledger.trusts = TRUSTED.__eq__
    for world in worlds:
        for record in world.log:
            ledger.land(world.state.id, record)
    return ledger


@pytest.fixture
def strange():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(KEYS, "principal", KEYS["stranger"])
        world = World()
    start(world, "theirs")
    start(world, "last")
    return world


def test_a_strangers_runs_are_not_listed_and_take_no_name_from_a_trusted_one(strange):
    own = World()
    ledger = replayed(strange, own)
    assert [state.id for state in ledger.granted()] == [own.state.id]
    assert [state.id for state, _ in ledger.runs()] == [own.state.id]
    assert ledger.find("r")[0].id == ledger.find("last")[0].id == own.state.id
    assert ledger.find("theirs")[0].id == strange.state.id
    with pytest.raises(InputError, match="only of principals that it does not trust"):
        replayed(strange).find("last")


def test_only_a_trusted_mandate_that_cannot_be_read_puts_last_in_doubt(strange):
    own = World()
    start(strange, "later", format=FORMAT + 1)
    assert replayed(strange, own).find("last")[0].id == own.state.id
    start(own, "later", format=FORMAT + 1)
    with pytest.raises(UpgradeError):
        replayed(strange, own).find("last")


def test_last_names_an_episode_of_execute_only_if_there_is_no_other_run():
    world = World(goal=GOAL_EPISODE)
    assert replayed(world).find("last")[1].id == "r"
    start(world, "loop")
    start(world, "tried", GOAL_EPISODE)
    assert [replayed(world).find(name)[1].id for name in ("last", "tried")] == ["loop", "tried"]
