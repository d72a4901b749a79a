"""Copying artifacts between stores, several at a time, each checked against its digest."""

import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import BinaryIO, cast

from massloop.adapters.artifacts.store import (
    CHUNK_BYTES,
    MissingArtifactError,
    ObjectArtifacts,
    Stored,
)
from massloop.errors import FatalError

_THREADS = 8


@dataclass
class Copier:
    files: int = 0
    bytes: int = 0
    damaged: set[str] = field(default_factory=set)
    """Those that did not match their digests, and were not copied."""

    def copy(
        self,
        source: ObjectArtifacts,
        target: ObjectArtifacts,
        wanted: Iterable[Stored],
        held: Callable[[Stored], bool],
    ) -> None:
        """One that has left the source meanwhile is passed over."""

        def one(item: Stored) -> bool:
            return not held(item) and self._carry(source, target, item)

        items = iter(wanted)
        with ThreadPoolExecutor(_THREADS) as pool:
            while batch := list(islice(items, 32 * _THREADS)):
                for item, copied in zip(batch, pool.map(one, batch), strict=True):
                    self.files += copied
                    self.bytes += copied * item.size

    def _carry(self, source: ObjectArtifacts, target: ObjectArtifacts, item: Stored) -> bool:
        with tempfile.SpooledTemporaryFile(4 * CHUNK_BYTES) as file:
            try:
                whole = is_intact(source, item, file.write)
            except MissingArtifactError:
                return False
            if whole:
                target.put_file(cast(BinaryIO, file))
            else:
                self.damaged.add(item.digest)
        return whole


def is_intact(store: ObjectArtifacts, item: Stored, take: Callable[[bytes], int] = len) -> bool:
    """Reads an artifact to its end, and gives each part to `take`."""
    size = 0
    try:
        for chunk in store.chunks(item.digest):
            size += take(chunk)
    except FatalError as error:
        # The digest is compared after the last byte. Any other failure is the store's.
        if size < item.size or isinstance(error, MissingArtifactError):
            raise
        return False
    return True


def listed(store: ObjectArtifacts) -> dict[str, Stored]:
    return {item.digest: item for item in store.listing()}
