"""Output folders, which never replace a user's files and are never left half written."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from massloop.errors import InputError


def require_empty(target: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} is not a new or empty folder; choose another, or empty it")


@contextmanager
def filled(target: Path) -> Iterator[Path]:
    """A folder to write in, whose contents move to `target` if all goes well."""
    require_empty(target)
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target, prefix=".draft-") as draft:
        yield Path(draft)
        for entry in list(Path(draft).iterdir()):
            entry.rename(target / entry.name)
