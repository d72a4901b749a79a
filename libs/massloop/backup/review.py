"""A fold that notes what a backup must respect: what events name, tombstones and checkpoints."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from massloop.artifacts.references import Reference, named_by, reached
from massloop.artifacts.store import ArtifactStore
from massloop.audit.kept import Kept
from massloop.core.ledger import Ledger
from massloop.core.task import SealedChecks
from massloop.v1.events_pb2 import Event, SignedEvent

_NEVER_CLEANED = ("task", "workflow", "episode", "trajectory", "workspace")


class Review(Ledger):
    def __init__(self, reread: Callable[[str], Iterable[bytes]], kept: Iterable[Kept]) -> None:
        super().__init__(reread)
        self._named: defaultdict[str, set[Reference]] = defaultdict(set)
        self._sealed: defaultdict[str, set[str]] = defaultdict(set)
        self._awaited: defaultdict[str, list[Kept]] = defaultdict(list)
        for checkpoint in kept:
            self._awaited[checkpoint.mandate].append(checkpoint)

    def land(self, mandate: str, record: bytes) -> str:
        if reason := super().land(mandate, record):
            return reason
        state, event = self.states[mandate], Event.FromString(SignedEvent.FromString(record).body)
        self._named[mandate].update(named_by(event))
        if state.last_act == state.sequence:
            self._sealed[mandate].update(task.sealed for task in state.terms.tasks if task.sealed)
        if awaited := self._awaited.get(mandate):
            size = state.sequence
            awaited[:] = [k for k in awaited if k.events != size or k.root != state.tree.root()]
        return ""

    def objections(self) -> dict[Kept, str]:
        """The checkpoints that what has been folded does not extend."""
        return {
            kept: kept.objection(self.state(mandate).tree)
            for mandate, awaited in self._awaited.items()
            for kept in awaited
            if kept.events and not self.state(mandate).halted
        }

    def has_passed(self, kept: Kept) -> bool:
        """Whether the fold once had the tree of one of the checkpoints that it was given."""
        return not kept.events or kept not in self._awaited[kept.mandate]

    def needed(self, mandates: Collection[str]) -> set[str]:
        """What their events name themselves, and no clean-up or tombstone has removed."""
        named = (one for mandate in mandates for one in self._named[mandate])
        lasting = {one.digest for one in named if one.kind in _NEVER_CLEANED}
        return lasting.union(*(self._sealed[mandate] for mandate in mandates)) - self.erased()

    def erased(self) -> set[str]:
        return {digest for state in self.states.values() for digest in state.erased}

    def copyable(self, store: ArtifactStore, digests: Iterable[str], sealed: bool) -> set[str]:
        """All but the erased. One principal's tombstone does not take away what another needs."""
        allowed = set(digests)
        erased = allowed & self.erased()
        allowed -= erased
        for state in self.granted() if erased else ():
            own = [s for s in self.granted() if s.terms.principal == state.terms.principal]
            if open_to_it := erased.difference(*(one.erased for one in own)):
                roots = _checks(store, self._sealed[state.id]) if sealed else self._named[state.id]
                allowed |= open_to_it & {one.digest for one in reached(store, roots)}
        return allowed


def _checks(store: ArtifactStore, digests: Iterable[str]) -> Iterator[Reference]:
    for digest in filter(store.has, digests):
        checks = store.get_document(digest, SealedChecks)
        yield Reference("task", digest, part=True)
        for tree in filter(None, (checks.tests, checks.guards, checks.known_bad)):
            yield Reference("inputs", tree)
