"""What a rebuild fetches and puts back. The end-to-end tests have the real trainer."""

import shutil
from contextlib import nullcontext

import pytest

from massloop.adapters.artifacts.references import Reference, is_whole, reached
from massloop.adapters.artifacts.store import ObjectArtifacts
from massloop.client import rebuild
from massloop.domain.conversation import Trajectory
from massloop.v1.governance_pb2 import ArtifactErased
from massloop.v1.results_pb2 import Label, LabelsReleased
from massloop_host.retraining import Answer
from tests.support.stored_world import StoredWorld
from tests.support.world import named


class FaithfulWorkshop:
    """Gives the recorded result of a piece of work, if it has been handed all the inputs."""

    def __init__(self, folder, *worlds):
        backup = shutil.copytree(worlds[0].home.path / "artifacts", folder / "backup")
        self.backup, self.store = map(ObjectArtifacts.in_folder, (backup, folder / "retrainer"))
        self.made = {
            (g.number, g.parent.adapter): g for world in worlds for g in world.run.generations
        }

    def make(self, assignment):
        work = assignment.work
        generation = self.made[int(work.id[1]), work.weights.adapter]
        if work.HasField("dataset"):
            inputs = [Reference("trajectory", one) for c in assignment.chosen for one in c.train]
            result = Reference("dataset", generation.dataset.dataset)
        else:
            inputs = [Reference("dataset", work.training.dataset)]
            inputs += [Reference("adapter", work.weights.adapter)] * bool(work.weights.adapter)
            result = Reference("adapter", generation.trained.adapter)
        assert all(is_whole(self.store, each) for each in inputs)
        for each in reached(self.backup, [result]):
            self.store.put(self.backup.get(each.digest))
        return Answer(made=result.digest)


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = StoredWorld(tmp_path).finish()
    heir = world.heir(2)
    retrainer = FaithfulWorkshop(tmp_path, world, heir)
    monkeypatch.setattr(rebuild, "open_retrainer", lambda: nullcontext(retrainer))
    world.adapters = [g.trained.adapter for g in world.run.generations[1:]]
    world.saved()
    heir.saved()
    return world


def test_missing_parents_are_made_first_back_through_the_ancestor_mandate(world):
    for digest in world.adapters:
        world.store.delete(digest)
    heir = world.saved().rebuild("heir", generation=1)
    chain = [heir, heir.parent, heir.parent.parent]
    assert [(each.run, each.generation) for each in chain] == [("heir", 1), ("r", 2), ("r", 1)]
    assert all(each.matches and not each.notes for each in chain)
    assert all(map(world.store.has, world.adapters))


def test_what_was_erased_is_not_put_back(world):
    world.act(ArtifactErased(digest=world.adapters[0]))
    world.store.delete(world.adapters[0])
    rebuilt = world.saved().rebuild("r", generation=2)
    assert (rebuilt.matches, rebuilt.gone) == (True, world.adapters[:1])
    assert "is not put back" in rebuilt.parent.notes[0]
    assert not world.store.has(world.adapters[0])


def test_without_a_trajectory_the_adapter_is_trained_on_the_recorded_dataset(world):
    secret = world.run.generations[1].task_states["b"].chosen.train[0]
    world.act(ArtifactErased(digest=secret))
    rebuilt = world.saved().rebuild("r", generation=1)
    assert (rebuilt.dataset_matches, rebuilt.adapter_matches) == (None, True)
    assert (rebuilt.matches, rebuilt.gone) == (False, [secret])


def test_a_damaged_artifact_is_reported_and_not_overwritten(world):
    (path,) = world.home.path.rglob(world.adapters[0].removeprefix("sha256:"))
    path.write_text("damaged")
    rebuilt = world.saved().rebuild("r", generation=1)
    assert "is damaged" in rebuilt.notes[0]
    assert (path.read_text(), rebuilt.restored) == ("damaged", [])


def test_labels_that_were_trained_on_are_traced_fetched_and_erased_like_episodes(
    tmp_path, monkeypatch
):
    def answer(work):
        if work.HasField("labels"):
            made = {
                name: world.store.put_document(Trajectory(task_id=name, conversations=[]))
                for name in "ab"
            }
            labels = {name: Label(trajectory=one, complete=True) for name, one in made.items()}
            return LabelsReleased(labels=labels)
        return None

    settings = {"signal": "auto", "search": {"strategy": "race"}, "generations": 1}
    world = StoredWorld(tmp_path, answer, sealed=named("checks"), **settings)
    client, retrainer = world.finish().saved(), FaithfulWorkshop(tmp_path, world)
    monkeypatch.setattr(rebuild, "open_retrainer", lambda: nullcontext(retrainer))
    assert client.rebuild("r", generation=1).matches

    label = client.lineage("r").generations[0].tasks[0].label
    world.act(ArtifactErased(digest=label))
    world.store.delete(label)
    assert world.saved().rebuild("r", generation=1).gone == [label]
    out = world.export(1, tmp_path / "out")
    assert not (out / "dataset.jsonl").exists()
    assert [path.name for path in out.glob("trajectories/*")] == ["g1.b.label.json"]
    assert "2 of the tasks' labels and 0 of" in (out / "README.md").read_text()
