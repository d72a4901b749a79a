from contextlib import closing

import kafka
import pytest

from massloop.adapters.home import Home
from massloop.adapters.log.replay import read
from massloop.admin.backup.restoring import restore
from massloop.admin.backup.saving import back_up
from massloop.errors import DamagedLogError, InputError
from tests.support.broker import kafka_broker, new_topic
from tests.support.world import World, task


@pytest.mark.broker
def test_a_topic_that_gained_partitions_is_rescued_to_a_new_one(tmp_path):
    worlds, topic, place = [World([task(name)]) for name in "abcd"], new_topic(), tmp_path / "b"
    with kafka_broker() as broker:
        old, new = (Home(tmp_path / "home", f"kafka://{broker}/{t}") for t in (topic, new_topic()))
        with closing(old.open_log()) as log:
            for world in worlds:
                log.append(world.state.id, *world.log)
        with closing(kafka.KafkaAdminClient(bootstrap_servers=broker.split(","))) as admin:
            admin.create_partitions({topic: 13})
        with pytest.raises(DamagedLogError, match="had 8 partitions and now has 13"):
            old.open_log()
        back_up(old, str(place))
        with pytest.raises(InputError, match="Set MASSLOOP_ARTIFACTS and MASSLOOP_SEALED as the"):
            restore(new, str(place), merge=False, accept_loss=True)
        new.key("controller")
        restore(new, str(place), merge=False, accept_loss=True)  # Its tasks were never stored.
        with closing(new.open_log()) as log:
            for world in worlds:
                assert [record.data for record in read(log, world.state.id)] == world.log
