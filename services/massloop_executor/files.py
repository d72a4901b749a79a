"""A workspace's files, reached without ever leaving it.

Each step of a path is opened from the descriptor of the one before, and the kernel follows no
link. So a command that swaps a folder for a link in mid-walk gains nothing.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from massloop.adapters.artifacts.trees import MAX_DEPTH
from massloop.domain.environment import DEFAULT_WORKDIR
from massloop.errors import DISK_FAULTS, OVERLOADS, FatalError, OutageError

MAX_FILE_BYTES = 8 << 20
MAX_PATH_BYTES = 2_000
MAX_LINKS = 16
MAX_LISTED = 10_000

_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_OUTSIDE = "outside the workspace; use a relative path"


class FileError(Exception):
    """Why a file cannot be used, in words that a model may see."""


@dataclass(frozen=True)
class Files:
    root: Path
    protected: tuple[str, ...] = ()
    inside: str = DEFAULT_WORKDIR
    """What commands call `root`."""

    def read(self, path: str) -> bytes:
        with self._file(path, os.O_RDONLY) as file:
            data = file.read(MAX_FILE_BYTES + 1)
        return _bounded(path, data)

    def ends(self, path: str, size: int) -> bytes:
        """The first and last `size` bytes of a file of any length, or all of a short one."""
        with self._file(path, os.O_RDONLY) as file:
            first = file.read(size)
            file.seek(max(len(first), os.fstat(file.fileno()).st_size - size))
            return first + file.read(size)

    def write(self, path: str, data: bytes) -> None:
        _bounded(path, data)
        with self._file(path, os.O_WRONLY | os.O_CREAT) as file:
            if os.fstat(file.fileno()).st_nlink > 1:
                raise FileError(f"{path}: a hard link, which may be to a protected input")
            file.truncate()
            file.write(data)

    def names(self, path: str) -> list[str]:
        """What a folder holds. A folder's name ends in a slash."""
        with self._open(path, os.O_RDONLY | os.O_DIRECTORY) as folder, os.scandir(folder) as found:
            return sorted(
                entry.name + "/" * entry.is_dir(follow_symlinks=False)
                for entry in islice(found, MAX_LISTED)
            )

    @contextmanager
    def _file(self, path: str, flags: int) -> Iterator[BinaryIO]:
        with self._open(path, flags) as descriptor:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise FileError(f"{path}: not a regular file")
            if flags & os.O_WRONLY:
                with os.fdopen(descriptor, "wb", closefd=False) as writer:
                    yield writer
            else:
                with os.fdopen(descriptor, "rb", closefd=False) as reader:
                    yield reader

    @contextmanager
    def _open(self, path: str, flags: int) -> Iterator[int]:
        try:
            with ExitStack() as opened:
                yield self._walk(path, flags, opened)
        except OSError as error:
            if error.errno in DISK_FAULTS:
                raise FatalError(
                    f"the workspace's disk failed: {error.strerror}. Free space on it or repair it."
                ) from error
            if error.errno in OVERLOADS:
                raise OutageError(f"the executor is overloaded: {error.strerror}") from error
            raise FileError(f"{path}: {error.strerror}") from None

    def _walk(self, path: str, flags: int, opened: ExitStack) -> int:
        def enter(name: str | Path, mode: int, folder: int | None) -> int:
            descriptor = os.open(name, mode | _FLAGS, 0o644, dir_fd=folder)
            opened.callback(os.close, descriptor)
            return descriptor

        if "\0" in path or len(path.encode()) > MAX_PATH_BYTES:
            raise FileError("not a usable path")
        top = f"{self.inside}/"
        relative = path[len(top) :] if f"{path}/".startswith(top) else path
        ahead = _steps(path, relative)
        writing = bool(flags & os.O_CREAT)
        folders = [enter(self.root, os.O_DIRECTORY, None)]
        names: list[str] = []
        links = 0
        while ahead:
            name = ahead.pop()
            if name == "..":
                if not names:
                    raise FileError(f"{path}: {_OUTSIDE}")
                del names[-1], folders[-1]
                continue
            if (target := _link_target(name, folders[-1])) is not None:
                if (links := links + 1) > MAX_LINKS:
                    raise FileError(f"{path}: too many links")
                ahead += _steps(path, target)
                continue
            if len(names) + len(ahead) >= MAX_DEPTH:
                raise FileError(f"{path}: too many folders deep")
            if writing and "/".join((*names, name)) in self.protected:
                raise FileError(f"{path}: a protected input, which cannot be changed")
            if not ahead:
                return enter(name, flags, folders[-1])
            if writing and ".." not in ahead:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folders[-1])
            folders.append(enter(name, os.O_DIRECTORY, folders[-1]))
            names.append(name)
        return enter(".", flags, folders[-1])


def _steps(path: str, part: str) -> list[str]:
    """The names in `part` of `path`, last first."""
    if part.startswith("/"):
        raise FileError(f"{path}: {_OUTSIDE}")
    return [name for name in reversed(part.split("/")) if name not in ("", ".")]


def _link_target(name: str, folder: int) -> str | None:
    try:
        return os.readlink(name, dir_fd=folder)
    except OSError:
        return None


def _bounded(path: str, data: bytes) -> bytes:
    if len(data) > MAX_FILE_BYTES:
        raise FileError(f"{path}: over {MAX_FILE_BYTES >> 20} MB")
    return data
