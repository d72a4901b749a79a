"""Which artifacts a bundle holds, and which it may lack. Exporting and verifying share the walk."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from massloop.adapters.artifacts.references import Kind, Reference, named_in
from massloop.adapters.artifacts.store import ArtifactStore, MissingArtifactError
from massloop.domain.documents import DIGEST_PATTERN
from massloop.errors import FatalError, UpgradeError

BULK: frozenset[Kind] = frozenset({"workspace", "trajectory", "snapshot", "checkpoint", "adapter"})
DERIVED: frozenset[Kind] = frozenset({"snapshot", "dataset", "checkpoint", "adapter"})
"""What a clean-up may have removed, since a rebuild does without it."""
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, UpgradeError)
"""What reading a document raises when it is not of the kind that its event says."""

is_digest = re.compile(DIGEST_PATTERN).fullmatch


@dataclass
class Inventory:
    store: ArtifactStore
    erased: set[str]
    without_bulk: bool
    take: Callable[[str], None]
    """Reads one artifact of the store to its end. Called once for each."""
    faults: tuple[type[FatalError], ...] = ()
    """What `take` raises for an artifact that is at fault, if the walk is to go on."""
    taken: set[str] = field(default_factory=set)
    left_out: Counter[str] = field(default_factory=Counter)
    _absent: set[str] = field(default_factory=set)
    _opened: set[tuple[Reference, bool]] = field(default_factory=set)

    def add_served(self, adapter: str, run: str) -> Iterator[str]:
        """Weights in service, which no clean-up removes. Add them before the rest."""
        for problem in self.add(Reference("adapter", adapter), served=True):
            yield f"the weights that run {run} has in service are not whole: {problem}"

    def add(
        self, reference: Reference, derived: bool = False, served: bool = False
    ) -> Iterator[str]:
        """Take an artifact and all that it names. Yields what is wrong with them."""
        kind, digest = reference.kind, reference.digest
        derived |= kind in DERIVED and not served
        if digest in self.erased:
            return
        if self.without_bulk and kind in BULK:
            self._leave_out(reference)
        elif not is_digest(digest):
            yield f"it names its {kind} by {digest!r}, which is not a digest"
        else:
            try:
                below = self._take(reference, derived)
            except MissingArtifactError:
                if derived:
                    self._leave_out(reference)
                else:
                    self._absent.add(digest)
                    yield (
                        f"{_called(reference)} is missing, and no tombstone says it was erased. "
                        "Put it back with massloop restore PLACE"
                        + " or with massloop rebuild RUN --generation N"
                        * served
                    )
            except self.faults as error:
                self.taken.add(digest)
                yield f"{_called(reference)} does not hold: {error}"
            except UpgradeError:
                yield f"{_called(reference)} has a later format; upgrade massloop"
            except UNREADABLE:
                yield f"{_called(reference)} cannot be read as one"
            else:
                for part in below:
                    yield from self.add(part, derived, served)

    def _take(self, reference: Reference, derived: bool) -> list[Reference]:
        if reference.digest not in self.taken:
            self.take(reference.digest)
            self.taken.add(reference.digest)
        if not reference.names_others or (reference, derived) in self._opened:
            return []
        self._opened |= {(reference, derived), (reference, True)}
        return named_in(self.store, reference)

    def _leave_out(self, reference: Reference) -> None:
        if reference.digest not in self._absent:
            self._absent.add(reference.digest)
            self.left_out[reference.kind] += 1


def _called(reference: Reference) -> str:
    return f"{'a part of ' * reference.part}its {reference.kind} ({reference.digest})"
