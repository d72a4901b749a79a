"""Writing a bundle, and the checkpoint that an auditor keeps."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from massloop.adapters.artifacts.references import Reference, named_by
from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.folders import drafted
from massloop.audit import bundle
from massloop.audit.checkpoints import open_checkpoint
from massloop.audit.inventory import Inventory
from massloop.audit.report import Exported, Findings, SavedCheckpoint
from massloop.audit.verify import Records
from massloop.errors import FatalError, InputError
from massloop.state.events import Rejected
from massloop.state.ledger import Ledger
from massloop.state.run import State

Signer = Callable[[str, int, str], bytes]
"""The authority's checkpoint of a mandate, so many events (0 for all), and a subject."""

_DEFLATED_BYTES = 8 << 20
"""Larger artifacts are mostly weights, and are stored as they are."""


def save_checkpoint(sign: Signer, mandate: str, path: Path) -> SavedCheckpoint:
    record = sign(mandate, 0, "")
    with drafted(path) as file:
        file.write(record)
    signed = open_checkpoint(record)[0].checkpoint_signed
    return SavedCheckpoint(file=str(path), mandate=mandate, events=signed.events, root=signed.root)


def export_bundle(
    records: Records,
    artifacts: ArtifactStore,
    sign: Signer,
    mandate: str,
    path: Path,
    without_bulk: bool = False,
) -> Exported:
    """The log may grow meanwhile. The bundle ends where it ended when it was read."""
    # Asked first: an authority that will refuse should do so before gigabytes are written.
    known = open_checkpoint(sign(mandate, 0, ""))[0].checkpoint_signed.events
    with drafted(path) as file:
        with ZipFile(file, "w") as archive:
            writer = _Writer(file, archive, artifacts)
            manifest = bundle.Manifest(mandate=mandate, without_bulk=without_bulk)
            archive.writestr(_member(bundle.MANIFEST), manifest.to_json())
            # Ancestors are read later, so each has any revocation that its descendant cites.
            chain = [writer.add_log(records, mandate)]
            while ancestor := chain[-1].terms.ancestor:
                chain.append(writer.add_log(records, ancestor.mandate))
            erased = {digest for state in chain for digest in state.erased}
            inventory = Inventory(artifacts, erased, without_bulk, writer.add_artifact)
            missing = Findings()
            for adapter, run in chain[0].in_service().items():
                for problem in inventory.add_served(adapter, run):
                    missing.add(*writer.named[Reference("adapter", adapter)], problem)
            for reference, place in writer.named.items():
                for problem in inventory.add(reference):
                    missing.add(*place, problem)
        _seal(file, chain[0], known, sign)
    return Exported(
        file=str(path),
        mandate=mandate,
        events=chain[0].sequence,
        ancestors=len(chain) - 1,
        artifacts=len(inventory.taken),
        without_bulk=without_bulk,
        left_out=inventory.left_out,
        missing=missing.listed,
    )


def _seal(file: IO[bytes], state: State, known: int, sign: Signer) -> None:
    end = file.seek(-len(bundle.trailer(b"")), io.SEEK_END)
    record = sign(state.id, state.sequence, bundle.digest_before(file, end))
    event, key = open_checkpoint(record)
    if state.sequence < known or event.checkpoint_signed.root != state.tree.root().hex():
        raise FatalError(
            f"the log of mandate {state.id[:12]} was shortened or rewritten since the authority "
            "read it. Restore the log from a backup"
        )
    if not state.terms.names("authority", key):
        raise FatalError("the authority's key was replaced during the export; export again")
    file.seek(end)
    file.write(bundle.trailer(record))


@dataclass
class _Writer:
    file: IO[bytes]
    archive: ZipFile
    artifacts: ArtifactStore
    named: dict[Reference, tuple[str, int]] = field(default_factory=dict)
    """Each artifact, with the mandate and the event that first name it."""
    unpacked: int = 0

    def add_log(self, records: Records, mandate: str) -> State:
        ledger = Ledger(records)
        with self.archive.open(
            _member(bundle.records_member(mandate)), "w", force_zip64=True
        ) as to:
            for record in records(mandate):
                line = self._line(ledger, mandate, record).model_dump_json(exclude_none=True)
                self.unpacked += to.write(f"{line}\n".encode())
        state = ledger.state(mandate)
        state.require_whole()
        if state.mandate is None:
            raise FatalError(f"this log has no mandate {mandate[:12]}, which the bundle must cover")
        return state

    def _line(self, ledger: Ledger, mandate: str, record: bytes) -> bundle.Line:
        try:
            event = ledger.apply(mandate, record)
        except Rejected as reason:
            return bundle.Line(set_aside=str(reason)[:500], record=record)
        state = ledger.state(mandate)
        for reference in named_by(event):
            self.named.setdefault(reference, (state.id, state.sequence))
        return bundle.Line(sequence=state.sequence, record=record)

    def add_artifact(self, digest: str) -> None:
        if len(self.archive.filelist) >= bundle.MAX_MEMBERS:
            raise InputError(
                f"a bundle holds at most {bundle.MAX_MEMBERS:,} members; try --without-bulk"
            )
        chunks, start = self.artifacts.chunks(digest), bytearray()
        member = _member(bundle.artifact_member(digest))
        for chunk in chunks:
            start += chunk
            if len(start) > _DEFLATED_BYTES:
                break
        else:
            # A workspace full of zeros must not make the bundle look like a zip bomb.
            if self.unpacked + len(start) <= bundle.most_unpacked(self.file.tell()):
                member.compress_type = ZIP_DEFLATED
        with self.archive.open(member, "w", force_zip64=len(start) > _DEFLATED_BYTES) as to:
            self.unpacked += to.write(start) + sum(map(to.write, chunks))


def _member(name: str) -> ZipInfo:
    member = ZipInfo(name)
    member.external_attr = 0o644 << 16
    return member
