import os
import shutil

import pytest

from massloop import Client, InputError, MassloopError
from massloop.adapters.artifacts.references import Reference, is_whole, named_by
from massloop.v1 import governance_pb2 as acts
from massloop.v1.results_pb2 import TrainingProgressed
from tests.support.stored_world import StoredWorld, intrude


def aged(world):
    for path in (world.home.path / "artifacts").rglob("*"):
        os.utime(path, (0, 0))
    return world.saved()


def held(world):
    return {stored.digest for stored in world.store.listing()}


def adapters(world):
    made = [g.trained.adapter for g in world.run.generations[1:]]
    return [is_whole(world.store, Reference("adapter", digest)) for digest in made]


def train_until_a_checkpoint(world):
    while not any(work.work.HasField("training") for work in world.run.running.values()):
        if world.in_flight:
            world.land(world.in_flight.pop(0))
        world.control(world.due())
    (training,) = world.run.running.values()
    saved = [world.tree(config="shared", state=step) for step in "12"]
    for step, digest in enumerate(saved, 1):
        assert not world.land(world.report(training, TrainingProgressed(checkpoint=digest), step))
    return saved


def test_only_old_orphans_and_caches_go_and_a_dry_run_removes_nothing(tmp_path):
    world = StoredWorld(tmp_path).finish()
    record, old = held(world), world.store.put(b"dead attempt")
    client = aged(world)
    young = world.store.put(b"about to be named")
    (world.home.folder("cache") / "adapters/one").mkdir(parents=True)
    (world.home.path / "cache/adapters/one/weights").write_text("12345")

    planned = client.clean(dry_run=True)
    assert held(world) == record | {old, young}
    cleaned = client.clean()
    assert held(world) == record | {young}
    assert cleaned.removed == planned.removed
    assert {kind: each.bytes for kind, each in cleaned.removed.items()} == {
        "cache": 5,
        "orphan": 12,
    }
    assert (cleaned.recent, client.clean().removed) == (1, {})


def test_a_checkpoint_stays_while_any_run_would_go_on_from_it(tmp_path):
    world = StoredWorld(tmp_path, generations=1)
    first, last = train_until_a_checkpoint(world)
    at = world.state.sequence
    world.saved().clean()
    assert (world.store.has(first), is_whole(world.store, Reference("checkpoint", last))) == (
        False,
        True,
    )

    assert not world.finish().fork("f", at)
    world.saved().clean()
    assert is_whole(world.store, Reference("checkpoint", last))
    world.finish().saved().clean()
    assert (world.store.has(last), adapters(world)) == (False, [True])


def test_derived_things_go_unless_they_serve_or_their_run_is_unfinished(tmp_path):
    world = StoredWorld(tmp_path, generations=3).finish()
    assert not world.fork("f", world.sequence_of("generation_promoted", 1))
    world.focus = "r"
    assert set(aged(world).clean(derived=True).removed) == {"dataset", "adapter"}
    assert adapters(world) == [True, False, True]
    with pytest.raises(MassloopError, match="massloop rebuild r --generation 2"):
        world.export(2, tmp_path / "out")

    world.act(acts.MandateRevoked())
    world.saved().clean(derived=True)
    assert adapters(world) == [False] * 3
    named = [each for event in world.accepted for each in named_by(event)]
    lasting = [each for each in named if each.kind in ("task", "trajectory", "workspace")]
    assert all(is_whole(world.store, each) for each in lasting)


def test_what_could_not_be_rebuilt_stays(tmp_path):
    world = StoredWorld(tmp_path, generations=3).finish()
    secret = world.run.generations[1].task_states["a"].chosen.train[0]
    world.act(acts.ArtifactErased(digest=secret))
    world.store.delete(secret)
    world.saved().clean(derived=True)
    assert adapters(world) == [True, False, True]

    on_gpu = StoredWorld(tmp_path / "gpu", training={"device": "cuda"}).finish()
    assert not on_gpu.saved().clean(derived=True).removed


def test_the_adapter_that_another_mandate_starts_from_stays(tmp_path):
    world = StoredWorld(tmp_path).finish()
    heir = world.heir(1)
    heir.saved()
    client = world.saved()
    assert set(client.clean(derived=True).removed) == {"dataset"}
    assert adapters(world) == [True, True]

    ancestor = client.lineage("heir", generation=1).ancestor
    assert (ancestor.run, ancestor.generations[-1].adapter.digest) == (
        "r",
        heir.state.terms.ancestor.adapter,
    )
    heir.export(1, tmp_path / "out")
    world.act(acts.MandateRevoked())
    assert world.saved().lineage("heir", generation=1).status == "revoked"


@pytest.mark.parametrize("lock", ["store", "run-r"])
def test_it_refuses_while_another_process_uses_the_home(tmp_path, lock):
    world = StoredWorld(tmp_path)
    with world.home.lock(lock, shared=True), pytest.raises(MassloopError, match="is using"):
        world.saved().clean()
    assert not world.saved().clean().removed


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda log: log.pop(0), "has not been granted"),
        (lambda log: log.pop(10), "record 11 is the first not to follow"),
        (lambda log: log.__setitem__(10, log[10][:-1]), "record 11, where event 11 was"),
        (list.clear, "is empty"),
    ],
)
def test_it_refuses_a_log_that_is_not_whole(tmp_path, harm, cause):
    world = StoredWorld(tmp_path, generations=1).finish()
    harm(world.log)
    before = held(world)
    with pytest.raises(MassloopError, match=cause):
        aged(world).clean()
    assert held(world) == before


def test_it_refuses_when_a_listing_is_lost_or_there_is_no_log(tmp_path):
    world = StoredWorld(tmp_path, generations=1).finish()
    workspace = world.payloads("episode_finished")[0].workspace
    world.store.delete(workspace)
    with pytest.raises(MassloopError, match="cannot be told from orphans"):
        aged(world).clean()
    world.act(acts.ArtifactErased(digest=workspace))
    assert world.saved().clean().removed["orphan"].files == 1

    shutil.copytree(world.home.path / "artifacts", tmp_path / "other/artifacts")
    with pytest.raises(InputError, match="has no log"):
        Client(tmp_path / "other").clean()


def test_an_untrusted_mandate_keeps_what_it_names_and_cannot_hold_up_a_clean_up(tmp_path):
    world = StoredWorld(tmp_path, generations=1).finish()
    world.saved()
    key = intrude(world.home)
    record, _ = held(world), world.store.put(b"dead attempt")
    with pytest.raises(MassloopError, match="--trust"):
        aged(world).clean()
    world.saved().clean(trust=key)
    assert held(world) == record
