import pytest

from massloop import MassloopError
from massloop.client.execution import execution_of
from massloop.v1.events_pb2 import GOAL_EPISODE
from tests.support.scripted_world import killing
from tests.support.world import World, task


def test_an_episode_that_kept_killing_its_executor_is_named_as_set_aside():
    status = killing(World([task("a")], goal=GOAL_EPISODE), lambda name: True, rounds=20).status
    assert status.status == "completed"
    with pytest.raises(MassloopError, match=r"was skipped: its executor died under it 5 times"):
        execution_of(None, status, None)
