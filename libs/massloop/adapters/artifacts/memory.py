"""Artifacts that last only as long as the work that makes them."""

from collections.abc import Iterator
from typing import BinaryIO

from massloop.adapters.artifacts.store import ArtifactStore, MissingArtifactError
from massloop.domain.documents import digest_of


class MemoryArtifacts(ArtifactStore):
    def __init__(self) -> None:
        self._held: dict[str, bytes] = {}

    def put_file(self, file: BinaryIO) -> str:
        file.seek(0)
        data = file.read()
        self._held[digest := digest_of(data)] = data
        return digest

    def _read(self, digest: str) -> Iterator[bytes]:
        if digest not in self._held:
            raise MissingArtifactError(f"there is no artifact {digest}")
        yield self._held[digest]
