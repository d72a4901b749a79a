"""What each mandate's events name, in the artifact store and in the sealed one."""

from collections import defaultdict
from collections.abc import Iterator

from massloop.adapters.artifacts.references import Reference, named_by, reached
from massloop.adapters.artifacts.store import ArtifactStore
from massloop.domain.task import SealedChecks
from massloop.state.events import event_of
from massloop.state.run import State


class Holdings:
    """By mandate. Backups, clean-ups and erasures each fill one as they fold the log."""

    def __init__(self) -> None:
        self.named: defaultdict[str, set[Reference]] = defaultdict(set)
        self.checks: defaultdict[str, set[str]] = defaultdict(set)
        """The `SealedChecks` of every task that it has ever granted."""

    def note(self, state: State, record: bytes) -> None:
        """Just after `state` has accepted `record`."""
        self.named[state.id].update(named_by(event_of(record)))
        if state.last_act == state.sequence:
            self.checks[state.id].update(task.sealed for task in state.terms.tasks if task.sealed)

    def reached(self, mandate: str, store: ArtifactStore, *, sealed: bool) -> Iterator[str]:
        """The digests that a mandate names, and all below them."""
        roots = self._sealed(mandate, store) if sealed else self.named[mandate]
        return (each.digest for each in reached(store, roots))

    def _sealed(self, mandate: str, store: ArtifactStore) -> Iterator[Reference]:
        for digest in self.checks[mandate]:
            yield Reference("task", digest, part=True)
            if store.has(digest):
                checks = store.get_document(digest, SealedChecks)
                trees = filter(None, (checks.tests, checks.guards, checks.known_bad))
                yield from (Reference("inputs", tree) for tree in trees)
