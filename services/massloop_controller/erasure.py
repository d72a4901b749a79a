"""Erasing an artifact from a store that mandates share."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from massloop.artifacts.references import Reference, named_by, reached
from massloop.artifacts.store import ArtifactStore, ObjectArtifacts
from massloop.core.events import open_record
from massloop.core.mandate import Mandate
from massloop.core.task import SealedChecks
from massloop.errors import InputError
from massloop.home import Home
from massloop.log.fold import ledger_over, read
from massloop.log.port import EventLog


@dataclass(frozen=True)
class Erasure:
    """Nothing is deleted while another trusted principal's mandate needs it."""

    home: Home
    log: EventLog
    mandate: str
    digest: str
    trusts: Callable[[str], bool]

    def check(self) -> None:
        holders = self._holders()
        if self.mandate in holders:
            return
        if holders:
            names = ", ".join(name[:12] for name in holders)
            raise InputError(f"that artifact belongs to mandate {names}; erase it there")
        if not any(store.has(self.digest) for store in self._stores):
            raise InputError(f"no artifact has the digest {self.digest}; check it")

    def carry_out(self, principal: str) -> list[str]:
        """Once the tombstone is in the log. Returns what is left to do."""
        holders = self._holders()
        names = ", ".join(name[:12] for name in holders)
        if set(holders.values()) - {principal}:
            return [f"the artifact stays in the store until mandate {names} erases it too"]
        for store in self._stores:
            store.delete(self.digest)
        for unpacked in self.home.folder("cache").glob(f"adapters/*{self.digest[7:23]}*"):
            shutil.rmtree(unpacked, ignore_errors=True)
        return [f"mandate {names} had it too; erase it there, for its audit"] if holders else []

    @property
    def _stores(self) -> tuple[ObjectArtifacts, ObjectArtifacts]:
        return self.home.artifacts(), self.home.sealed()

    def _holders(self) -> dict[str, str]:
        """Each mandate that reaches the artifact and has no tombstone for it, and its principal."""
        (artifacts, sealed), ledger = self._stores, ledger_over(self.log)
        named, checks = defaultdict[str, set[Reference]](set), defaultdict[str, set[Reference]](set)
        for record in read(self.log, None):
            set_aside = ledger.land(record.mandate, record.data)
            if set_aside or not self.trusts(ledger.state(record.mandate).founder):
                continue
            event, _ = open_record(record.data)
            named[record.mandate].update(named_by(event))
            if event.HasField("mandate_granted") or event.HasField("mandate_amended"):
                checks[record.mandate].update(_sealed(sealed, ledger.state(record.mandate).terms))
        return {
            state.id: state.terms.principal
            for state in ledger.granted()
            for store, roots in ((artifacts, named[state.id]), (sealed, checks[state.id]))
            if self.digest not in state.erased
            and any(each.digest == self.digest for each in reached(store, roots))
        }


def _sealed(store: ArtifactStore, terms: Mandate) -> Iterator[Reference]:
    for digest in filter(None, (task.sealed for task in terms.tasks)):
        yield Reference("task", digest, part=True)
        if store.has(digest):
            checks = store.get_document(digest, SealedChecks)
            trees = filter(None, (checks.tests, checks.guards, checks.known_bad))
            yield from (Reference("inputs", tree) for tree in trees)
