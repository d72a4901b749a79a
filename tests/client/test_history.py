from types import SimpleNamespace

import pytest

from massloop import InputError
from massloop.client import history
from massloop.errors import FatalError, OutageError
from massloop.v1.governance_pb2 import MandateSuspended
from tests.support.stored_world import StoredWorld
from tests.support.world import World


def test_a_replay_stops_at_its_event_even_if_that_is_another_runs(tmp_path):
    world = StoredWorld(tmp_path)
    world.control(world.due())
    world.fork("f", 2)
    forked = world.state.sequence
    world.control(world.due())
    world.land(world.in_flight.pop(0))
    client = world.saved()
    replayed = client.replay("r", until=forked)
    assert (replayed.events, replayed.usage.episodes) == (forked, 0)
    with pytest.raises(InputError, match="had not started"):
        client.replay("f", until=forked - 1)


def test_an_act_with_an_impossible_time_is_listed_with_none(tmp_path):
    world = StoredWorld(tmp_path)
    world.clock = 2**62
    assert not world.act(MandateSuspended())
    *_, act = world.saved().events()
    assert (act.type, act.time) == ("mandate_suspended", "")


def flaky(*readings):
    """A source that gives each reading in turn, and is cut off after every one."""
    readings = iter(readings)

    def records(mandate, follow=False):
        yield from next(readings, ())
        raise OutageError("away")

    return SimpleNamespace(records=records)


def test_following_goes_on_where_it_was_after_an_outage_but_not_in_another_log(monkeypatch):
    monkeypatch.setattr(history, "_RETRY_SECONDS", 0)
    world = World().finish()
    log = world.log

    def followed(*readings):
        return list(history.History(flaky(*readings), world.status).accepted(follow=True))

    assert followed(log[:9], [], log[:3], log) == world.accepted
    with pytest.raises(FatalError, match="replaced"):
        followed(log[:9], log[1:])
    monkeypatch.setattr(history, "PATIENCE_SECONDS", 0)
    with pytest.raises(OutageError):
        followed(log[:9])
