"""A task's inputs and sealed folders, checked so that they are stored whole."""

import os
import stat
from pathlib import Path

from massloop.adapters.artifacts.trees import MAX_DEPTH, MAX_FILES
from massloop.domain.documents import encodable
from massloop.errors import InputError


def list_contents(folder: Path, max_mb: int) -> set[str]:
    """Every path under `folder`, relative to it. Raises OSError for what cannot be read."""
    if folder.is_file():
        raise InputError(f"{folder} is a file; make it a folder, with the files inside")
    paths: set[str] = set()
    size = 0
    pending = [folder]
    while pending:
        for path in pending.pop().iterdir():
            relative, info = path.relative_to(folder), path.lstat()
            name = relative.as_posix()
            paths.add(name)
            if encodable(name) != name:
                raise InputError(f"{folder}: the name {name!r} is not UTF-8; rename it")
            if stat.S_ISLNK(info.st_mode):
                _check_link(folder, relative)
            elif stat.S_ISDIR(info.st_mode):
                pending.append(path)
            elif stat.S_ISREG(info.st_mode):
                path.open("rb").close()
                size += info.st_size
            else:
                raise InputError(f"{path} is a pipe, socket or device; remove it")
            if size > max_mb << 20:
                raise InputError(
                    f"{folder} holds over {max_mb:,} MB; make it smaller, raise "
                    "sandbox.workspace_mb, or list large data under sandbox.readable"
                )
            if len(paths) > MAX_FILES or len(relative.parts) > MAX_DEPTH:
                raise InputError(
                    f"{folder} holds over {MAX_FILES:,} files and folders, or nests over "
                    f"{MAX_DEPTH} deep; pack them in an archive"
                )
    return paths


def _check_link(folder: Path, relative: Path) -> None:
    link = folder / relative
    target = link.readlink()
    # One that leaves and comes back by the folder's name would break in a workspace too.
    leaves = (
        target.is_absolute() or os.path.normpath(relative.parent / target).split("/")[0] == ".."
    )
    if leaves or not Path(os.path.realpath(link)).is_relative_to(folder.resolve()):
        raise InputError(
            f"{link} is a link that leads outside {folder.name}/, or by an absolute path; "
            "put a copy of the file there"
        )
