"""Output files and folders, which never replace a user's files and are never left half written."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from massloop.errors import DISK_FAULTS, InputError, explained


def require_empty(target: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} is not a new or empty folder; choose another, or empty it")


@contextmanager
def filled(target: Path) -> Iterator[Path]:
    """A folder to write in, whose contents move to `target` if all goes well."""
    require_empty(target)
    with _draft_in(target, target) as draft:
        yield draft
        for entry in list(draft.iterdir()):
            entry.rename(target / entry.name)


def require_new(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} exists; choose another name, or remove it")


@contextmanager
def drafted(path: Path) -> Iterator[IO[bytes]]:
    """A new file that appears only once it is whole."""
    require_new(path)
    with _draft_in(path.parent, path) as folder:
        with (folder / "file").open("w+b") as file:
            yield file
        require_new(path)
        (folder / "file").rename(path)


@contextmanager
def _draft_in(folder: Path, target: Path) -> Iterator[Path]:
    """After a failure, neither it nor a folder that was made for it is left."""
    made = [one for one in (folder, *folder.parents) if not one.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".draft-") as draft:
            yield Path(draft)
    except BaseException as error:
        for one in made:
            with suppress(OSError):
                one.rmdir()
        if isinstance(error, OSError) and error.errno in DISK_FAULTS:
            raise explained(error, target) from error
        raise
