"""Erasing an artifact from a store that mandates share."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

from massloop.adapters.artifacts.references import References
from massloop.adapters.artifacts.store import ObjectArtifacts
from massloop.adapters.home import Home
from massloop.adapters.log.port import EventLog
from massloop.adapters.log.replay import ledger_over, read
from massloop.errors import InputError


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
        for cache in ("adapters", "bases"):
            for unpacked in self.home.folder("cache").glob(f"{cache}/*{self.digest[7:23]}*"):
                shutil.rmtree(unpacked, ignore_errors=True)
        return [f"mandate {names} had it too; erase it there, for its audit"] if holders else []

    @property
    def _stores(self) -> tuple[ObjectArtifacts, ObjectArtifacts]:
        return self.home.artifacts(), self.home.sealed()

    def _holders(self) -> dict[str, str]:
        """Each mandate that reaches the artifact and has no tombstone for it, and its principal."""
        ledger, references = ledger_over(self.log, self.home.principals()), References()
        ledger.trusts = self.trusts
        for record in read(self.log, None):
            if not ledger.land(record.mandate, record.data):
                references.note(ledger.state(record.mandate), record.data)
        return {
            state.id: state.terms.principal
            for state in ledger.granted()
            for store, sealed in zip(self._stores, (False, True), strict=True)
            if self.digest not in state.erased
            and self.digest in references.reached(state.id, store, sealed=sealed)
        }
