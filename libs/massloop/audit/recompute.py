"""The results that the state takes on a service's word, computed again."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from massloop.adapters.artifacts.store import ArtifactStore, MissingArtifactError
from massloop.adapters.artifacts.trees import Tree
from massloop.audit.inventory import UNREADABLE, is_digest
from massloop.audit.report import Caveats, Findings
from massloop.domain.dataset import DATASET_SPLITS, MANIFEST_FILE, DatasetManifest
from massloop.domain.workflow import Workflow
from massloop.errors import FatalError, UpgradeError
from massloop.governance.classifier import classify
from massloop.method.selection.ranking import select
from massloop.method.version import is_same, selector_version
from massloop.state import format1
from massloop.state.events import enum_word
from massloop.state.run import State
from massloop.v1.events_pb2 import Event
from massloop.v1.governance_pb2 import ChangeClass, ChangeClassified
from massloop.v1.work_pb2 import PURPOSE_MEASUREMENT, Work

_COMPARED = {
    "pairs_chosen": "selections",
    "episodes_ranked": "selections",
    "change_classified": "classes",
    "dataset_built": "datasets",
}


@dataclass
class Recomputer:
    """For one mandate. It is shown each event just after the state has accepted it."""

    state: State
    artifacts: ArtifactStore
    problems: Findings
    caveats: Caveats
    checked: Counter[str]
    _lacking: set[str] = field(default_factory=set)
    _held_out: dict[str, str] = field(default_factory=dict)
    """The work id of each holdout and test episode, by its trajectory."""

    def __post_init__(self) -> None:
        self._workflow = lru_cache(256)(self._read_workflow)

    def see(self, kind: str, event: Event) -> None:
        if kind == "episode_finished" and self._work.purpose == PURPOSE_MEASUREMENT:
            self._held_out[event.episode_finished.trajectory] = self._work.id
        elif _COMPARED.get(kind) == "selections" and not self._has_method(
            getattr(event, kind).method
        ):
            self.checked["selections_unchecked"] += 1
        elif kind in _COMPARED:
            self._compare(_COMPARED[kind], event)

    @property
    def _work(self) -> Work:
        assert self.state.work is not None
        return self.state.work.work

    def _has_method(self, method: str) -> bool:
        known = is_same(method, selector_version())
        if not known and method not in self._lacking:
            self._lacking.add(method)
            named = method or format1.METHOD
            self.caveats.skip(
                "rankings by another version of the method",
                self.state.id,
                self.state.sequence,
                f"the rankings by method {named} were not computed again: this build's is "
                f"{selector_version()}. massloop {named.partition('+')[0]} can",
            )
        return known

    def _compare(self, what: str, event: Event) -> None:
        place = (self.state.id, self.state.sequence)
        check = {"selections": self._selection, "classes": self._class, "datasets": self._dataset}
        try:
            for problem in check[what](event):
                self.problems.add(*place, f"{event.attempt.work}: {problem}")
            self.checked[what] += 1
        except FatalError as error:
            # Whether it is absent for a good reason shows only once every tombstone has been read.
            cause = "absent" if isinstance(error, MissingArtifactError) else "damaged"
            why = f"{event.attempt.work} is unchecked: an artifact is {cause}"
            self.caveats.skip(f"{what} whose artifacts are {cause}", *place, why)
        except UpgradeError as error:
            self.problems.add(*place, f"{event.attempt.work}: {error}")
        except UNREADABLE:
            self.problems.add(*place, f"{event.attempt.work}: an artifact is not what it should be")

    def _selection(self, event: Event) -> Iterator[str]:
        again, recorded = (
            select(self._work.selection),
            getattr(event, event.WhichOneof("payload") or ""),
        )
        again.method = recorded.method
        if again != recorded:
            what = "ranking" if event.HasField("episodes_ranked") else "choice of pairs"
            yield f"the {what} is rightly signed, but does not follow from the verdicts before it"

    def _class(self, event: Event) -> Iterator[str]:
        review = self._work.review
        before = self._workflow(review.before) if review.before else None
        due = classify(before, self._workflow(review.after), review.max_agents, review.tools)
        if (said := _gist(event.change_classified)) != _gist(due):
            yield f"the class is recorded as {said}, but the workflows give {_gist(due)}"

    def _read_workflow(self, digest: str) -> Workflow:
        return self.artifacts.get_document(_digest(digest), Workflow)

    def _dataset(self, event: Event) -> Iterator[str]:
        tasks = self.state.runs[event.run].generations[event.generation].task_states
        chosen = Counter(
            (task.task.id, str(split), trajectory)
            for task in tasks.values()
            if task.chosen
            for split in DATASET_SPLITS
            for trajectory in getattr(task.chosen, split)
        )
        yield from self._leaks(chosen, "the rankings chose")
        files = self.artifacts.get_document(_digest(event.dataset_built.dataset), Tree).files()
        manifest = self.artifacts.get_document(
            _digest(files[MANIFEST_FILE].content), DatasetManifest
        )
        listed = Counter((s.task_id, str(s.split), s.trajectory) for s in manifest.sources)
        yield from self._leaks(listed - chosen, "the dataset holds")
        if listed != chosen:
            yield (
                f"the dataset lists {(listed - chosen).total()} episodes that the rankings did "
                f"not choose, and lacks {(chosen - listed).total()} that they did"
            )

    def _leaks(self, sources: Counter[tuple[str, str, str]], subject: str) -> Iterator[str]:
        for _, _, trajectory in sources:
            if episode := self._held_out.get(trajectory):
                yield f"{subject} {episode}, an episode of a holdout or test task"


def _digest(text: str | None) -> str:
    if text is None or not is_digest(text):
        raise ValueError("not a digest")
    return text


def _gist(classified: ChangeClassified) -> str:
    """All but the summary, whose words may differ between releases."""
    name = enum_word(ChangeClass, classified.change_class)
    return f"{name} (aspects {list(classified.aspects)}, agents {classified.agents})"
