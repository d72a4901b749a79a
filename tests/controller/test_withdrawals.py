import asyncio
from types import SimpleNamespace

from massloop.adapters.artifacts.key_value import KeyValueStore
from massloop.adapters.models.published import Published
from massloop.domain.names import served_name
from massloop.v1.governance_pb2 import ArtifactErased, GenerationRolledBack, MandateRevoked
from massloop_controller import withdrawals
from tests.support.world import World

MODEL = {"url": "http://127.0.0.1:1/v1"}


def journal_of(*worlds):
    return SimpleNamespace(ledger=SimpleNamespace(runs=lambda: [(w.state, w.run) for w in worlds]))


def adapters_of(world):
    return [generation.weights.adapter for generation in world.run.generations[1:]]


def test_an_adapter_stays_while_any_run_serves_it():
    one, twin = World(model=MODEL).finish(), World(model=MODEL, name="twin").finish()
    journal, (first, second) = journal_of(one, twin), adapters_of(one)
    assert adapters_of(twin) == [first, second]
    one.act(MandateRevoked())
    assert withdrawals.withdrawn(journal, [one.run]) == []
    twin.act(GenerationRolledBack(to=1), "r")
    assert withdrawals.withdrawn(journal, [one.run]) == [(one.run, [second])]


def test_an_erased_adapter_is_withdrawn():
    world = World(model=MODEL).finish()
    assert not world.act(ArtifactErased(digest=(first := adapters_of(world)[0])))
    assert withdrawals.withdrawn(journal_of(world), [world.run]) == [(world.run, [first])]


def test_a_rollback_withdraws_the_name_with_no_trainer(tmp_path, monkeypatch):
    monkeypatch.setattr(withdrawals, "LOOK_SECONDS", 0.01)
    world, published = World(model=MODEL).finish(), Published(KeyValueStore.in_folder(tmp_path))
    names = [served_name(world.settings.model, adapter) for adapter in adapters_of(world)]
    for name, adapter in zip(names, adapters_of(world), strict=True):
        published.add(name, adapter)
    world.act(GenerationRolledBack(to=1), "r")

    async def scenario():
        loop = asyncio.create_task(withdrawals.keep_withdrawn(journal_of(world), published))
        while names[1] in published.names():
            assert not (await asyncio.wait([loop], timeout=0.01))[0]

    asyncio.run(scenario())
    assert published.names() == {names[0]}
