"""An adapter's tree names the merged base that it sits on, so its digest gives all the weights."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import Tree, restore_tree
from massloop.domain.documents import Digest, Document
from massloop.errors import FatalError

BASE_LINK_FILE = "massloop.json"


class BaseLink(Document):
    """In an adapter's folder, unless it sits on the model that the run began with."""

    format: Literal[1] = 1
    merged: Digest
    """The `Tree` of a Transformers model."""


def merged_under(artifacts: ArtifactStore, adapter: str) -> str:
    """The digest of the merged base that an adapter needs, or an empty string."""
    entry = artifacts.get_document(adapter, Tree).files().get(BASE_LINK_FILE) if adapter else None
    return artifacts.get_document(entry.content, BaseLink).merged if entry and entry.content else ""


def unpacked(artifacts: ArtifactStore, digest: str, folder: Path) -> Path:
    """A tree in a folder that is kept for it alone. Other processes may be unpacking it too."""
    if kept := artifacts.folder_of(digest):
        return kept
    if not folder.exists():
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=folder.parent) as scratch:
                restore_tree(artifacts, digest, Path(scratch, "tree"))
                Path(scratch, "tree").rename(folder)
        except OSError as error:
            if not folder.exists():
                raise FatalError(f"cannot write {folder}: {error}. Check its disk.") from error
    return folder


def unpacked_base(artifacts: ArtifactStore, merged: str, cache: Path) -> Path:
    return unpacked(artifacts, merged, cache.resolve() / "bases" / merged.removeprefix("sha256:"))
