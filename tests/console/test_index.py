"""The index against the state."""

import threading
from types import SimpleNamespace

import pytest

from massloop.adapters.log.port import Record
from massloop.errors import OutageError
from massloop.state.ledger import Ledger
from massloop.v1.governance_pb2 import GenerationRolledBack, MandateRevoked
from massloop.views.status import status_of
from massloop_console.index import follower
from massloop_console.index.indexer import Index
from massloop_console.index.store import SPAN
from massloop_console.index.tags import listed
from massloop_console.remote_log import StreamReader
from tests.support.project import wait_for
from tests.support.world import STRATEGIES, World, task


class Noting(World):
    """Keeps each run's whole status after every event."""

    def __init__(self, *arguments, **options):
        self.statuses = []
        super().__init__(*arguments, **options)

    def land(self, record):
        if not (reason := super().land(record)):
            self.statuses += [status_of(self.state, run) for run in self.state.runs.values()]
        return reason


def indexed(*worlds):
    logs = {world.state.id: world.log for world in worlds}
    index = Index(Ledger(logs.__getitem__))
    for world in worlds:
        for record in world.log:
            index.land(world.state.id, record)
    return index.view()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_state_after_each_event_is_the_one_that_a_replay_has(strategy):
    tasks = [task("a"), task("h", "holdout")]
    world = Noting(tasks, generations=1, **STRATEGIES[strategy]).finish()
    assert not world.act(GenerationRolledBack(to=0), run="r")
    assert not world.fork("fork", 12, seed=1)
    assert not world.finish().act(MandateRevoked())
    runs = indexed(world).runs
    for status in world.statuses:
        run = runs[status.run]
        counters = run.counters_at(status.events)._asdict()
        usage = status.usage.model_dump(exclude={"cost"})
        assert {name: counters[name] for name in usage} == usage
        assert (counters["status"], counters["serving"]) == (status.status, status.serving)
        assert list(map(tuple, run.generations_at(status.events))) == [
            (g.number, g.status, g.parent, g.adapter_digest) for g in status.generations
        ]
    assert runs["fork"].status == world.status
    assert runs["r"].counters_at(1) is None


def test_a_fork_has_its_parents_events_as_far_as_the_fork_point_and_no_further(scene, console):
    fork = console.console.follower.view.runs["fork"]
    at = fork.status.inherits["r"]
    expected = [
        number
        for number, event in enumerate(scene.accepted, 1)
        if event.HasField("episode_finished") and (event.run == "fork" or number <= at)
    ]
    assert [fact.sequence for fact in fork.tagged(listed("episode_finished"))] == expected[::-1]


def test_search_finds_words_ids_and_digests_in_one_mandate_only():
    world, other = World([task("north-7")]).finish(), World([task("south-7")]).finish()
    mandate = indexed(world, other).mandates[world.state.id]

    def types(text, *filters):
        return {fact.type for fact in mandate.search(text, list(filters), SPAN, 1000)}

    adapter = world.payloads("adapter_trained")[0].adapter
    assert "adapter_trained" in types(adapter) & types(adapter[7:15])
    assert types("g1/north-7/trial-0 COMPLETED") == {"episode_finished"}
    assert types("north-7", "search_closed", "r") == {"search_closed"}
    assert types("south-7") == types("north", "no_such_type") == set()
    assert types('" OR text:* NEAR(') == types("***") == set()


def test_after_an_outage_the_old_view_is_kept_until_the_log_has_been_read_again(monkeypatch):
    monkeypatch.setattr(follower, "_RETRY_SECONDS", 0)
    world, lengths = World().finish(), [30, 20]
    away, back, done = (threading.Event() for _ in range(3))

    def feed():
        first = len(lengths) == 2
        assert first or back.wait()
        yield from (Record(world.state.id, record) for record in world.log[: lengths.pop(0)])
        yield None
        (away if first else done).wait()
        raise OutageError("the server is away")

    log = SimpleNamespace(reader=lambda: StreamReader(feed()), close=lambda: None)
    following = follower.Follower(SimpleNamespace(open_log=lambda: log, checkpoints=dict))
    following.start()
    wait_for(lambda: following.view)
    away.set()
    wait_for(lambda: following.error == "the server is away")
    assert following.view.runs["r"].status.events == 30
    back.set()
    wait_for(lambda: not following.error)
    following.stop()
    done.set()
    assert following.view.runs["r"].status.events == 20
