"""Makes a generation's dataset and adapter again from its recorded selection, and compares."""

import tempfile
from dataclasses import dataclass, field

from massloop.adapters.artifacts.references import Reference, reached
from massloop.adapters.artifacts.store import ArtifactStore, MissingArtifactError
from massloop.client.history import RunIndex, ancestor_of, erasures, index_of
from massloop.client.recipe import Recipe, recipe_of
from massloop.client.source import Source
from massloop.errors import FatalError
from massloop.v1.work_pb2 import Assignment
from massloop.views.documents import View
from massloop_host.retraining import Answer, Retrainer, WeightDifference, open_retrainer


class Rebuilt(View):
    """A match is None where the thing could not be made again, and `notes` says why."""

    run: str
    generation: int
    ranking_matches: bool
    dataset_matches: bool | None
    adapter_matches: bool | None
    dataset_digest: str | None
    adapter_digest: str | None
    """Of what was made now."""
    weight_difference: WeightDifference | None
    """Set when the adapter differs, and the recorded one is at hand."""
    gone: list[str]
    """Digests that it needed, and that were erased."""
    restored: list[str]
    """Datasets and adapters that were missing, and have been put back."""
    notes: list[str]
    parent: "Rebuilt | None"
    """Set when the parent's adapter was missing, and had to be made first."""

    @property
    def matches(self) -> bool:
        return bool(self.ranking_matches and self.dataset_matches and self.adapter_matches)


def rebuild(source: Source, run: str, number: int) -> Rebuilt:
    index = index_of(source, run)
    recipe = recipe_of(index, number)
    with open_retrainer() as retrainer:
        return _Attempt(source, retrainer, erasures(source), index, number, recipe).result()


@dataclass
class _Attempt:
    """Each step works on what the one before it made, or on the record if that made nothing."""

    source: Source
    retrainer: Retrainer
    erased: set[str]
    index: RunIndex
    number: int
    recipe: Recipe
    gone: list[str] = field(default_factory=list)
    restored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    parent: Rebuilt | None = None

    def result(self) -> Rebuilt:
        recipe, recorded = self.recipe, self.recipe.trained.adapter
        self.notes += [
            f"the episodes of {name} are not those that its ranking chose"
            for name in recipe.misranked
        ]
        dataset = self._dataset()
        adapter = self._adapter(dataset)
        return Rebuilt(
            run=self.index.run.id,
            generation=self.number,
            ranking_matches=not recipe.misranked,
            dataset_matches=dataset == recipe.dataset if dataset else None,
            adapter_matches=adapter == recorded if adapter else None,
            dataset_digest=dataset or None,
            adapter_digest=adapter or None,
            weight_difference=self._difference(adapter) if adapter not in ("", recorded) else None,
            gone=self.gone,
            restored=self.restored,
            notes=self.notes,
            parent=self.parent,
        )

    def _dataset(self) -> str:
        fetched = [
            self._fetch(Reference("trajectory", digest), f"the trajectory of {episode}")
            for episode, digest in self.recipe.trajectories.items()
        ]
        if not all(fetched):
            return ""
        return self._make(self.recipe.building, Reference("dataset", self.recipe.dataset)).made

    def _adapter(self, dataset: str) -> str:
        training = Assignment()
        training.CopyFrom(self.recipe.training)
        if dataset:
            training.work.training.dataset = dataset
        elif not self._fetch(Reference("dataset", self.recipe.dataset), "the recorded dataset"):
            return ""
        if training.work.weights.adapter:
            training.work.weights.adapter = self._parent_adapter()
            if not training.work.weights.adapter:
                return ""
        answer = self._make(training, Reference("adapter", self.recipe.trained.adapter))
        if answer.made and answer.base != self.recipe.trained.base:
            self.notes.append("the base model's weights are not those that were trained on")
        return answer.made

    def _parent_adapter(self) -> str:
        weights, index = self.recipe.training.work.weights, self.index
        wanted = Reference("adapter", weights.adapter)
        if self._fetch(wanted, "the parent's adapter"):
            return weights.adapter
        while not weights.generation:
            start = ancestor_of(self.source, index)
            if start is None:
                self.notes.append("the mandate that made it is not in this log")
                return ""
            index, weights = start[0], start[0].generation(start[1]).weights
        recipe = recipe_of(index, weights.generation)
        self.parent = _Attempt(
            self.source, self.retrainer, self.erased, index, weights.generation, recipe
        ).result()
        self.gone += self.parent.gone
        if self.parent.adapter_matches:
            self.notes.pop()  # That it was missing is no longer so.
        elif self.parent.adapter_digest:
            self.notes.append("it was trained on a parent that came out differently")
        return self.parent.adapter_digest or ""

    def _difference(self, rebuilt: str) -> WeightDifference | None:
        recorded = self.recipe.trained.adapter
        if not self._fetch(Reference("adapter", recorded), "the recorded adapter"):
            return None
        answer = self.retrainer.compare(recorded, rebuilt)
        if answer.problem:
            self.notes.append(f"the weights could not be compared: {answer.problem}")
        return answer.difference

    def _fetch(self, reference: Reference, name: str) -> bool:
        """Copy something of the record into the retrainer, or note why it cannot be had."""
        store = self.source.artifacts
        try:
            for each in reached(store, [reference]):
                if each.digest in self.erased:
                    self.gone.append(each.digest)
                    self.notes.append(f"{name} is gone: {each.digest} was erased")
                    return False
                _copy(each.digest, store, self.retrainer.store)
        except MissingArtifactError:
            self.notes.append(f"{name} is not in the store: {reference.digest}")
        except FatalError as error:
            self.notes.append(f"{name} could not be read: {error}")
        else:
            return True
        return False

    def _make(self, assignment: Assignment, recorded: Reference) -> Answer:
        answer = self.retrainer.make(assignment)
        if answer.problem:
            self.notes.append(f"the {recorded.kind} could not be made: {answer.problem}")
        elif answer.made == recorded.digest:
            self._put_back(recorded)
        return answer

    def _put_back(self, reference: Reference) -> None:
        store = self.source.artifacts
        digests = [each.digest for each in reached(self.retrainer.store, [reference])]
        if lost := self.erased.intersection(digests):
            self.notes.append(f"the {reference.kind} is not put back: {min(lost)} was erased")
            return
        # The listing goes in last, so that a tree that is there is whole.
        missing = [digest for digest in reversed(digests) if not store.has(digest)]
        for digest in missing:
            _copy(digest, self.retrainer.store, store)
        if missing:
            self.restored.append(reference.digest)
        try:
            for digest in set(digests).difference(missing):
                for _ in store.chunks(digest):
                    pass
        except FatalError as error:
            self.notes.append(f"the stored {reference.kind} is left as it is: {error}")


def _copy(digest: str, origin: ArtifactStore, target: ArtifactStore) -> None:
    with tempfile.TemporaryFile() as file:
        file.writelines(origin.chunks(digest))
        target.put_file(file)
