"""What commands have changed of the image, outside the workspace, as a tar file.

Nothing lists the image beforehand. What is new has a later change time than the runner's start,
and a folder that has changed lists its names, so that the rest can be removed.
"""

import json
import os
import re
import stat
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

from massloop.adapters.sandbox.pod.inside.mirror import TooLargeError
from massloop.adapters.sandbox.supervisor.main import remove

_NAMES = "massloop.names"


def save(root: Path, since_ns: int, archive: BinaryIO, most_bytes: int) -> Literal[True]:
    # Looking up a name could load the image's libraries into our C library.
    vars(tarfile).update(pwd=None, grp=None)
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, names in _changed(root, since_ns):
            if not (member := tar.gettarinfo(path, str(path.relative_to(root)))):
                continue  # A socket.
            if archive.tell() + member.size > most_bytes:
                raise TooLargeError
            if member.isdir():
                member.pax_headers = {_NAMES: json.dumps(names)}
            if not member.isreg():
                tar.addfile(member)
                continue
            with suppress(PermissionError), path.open("rb") as file:
                tar.addfile(member, file)
    return True


def load(root: Path, archive: BinaryIO, deleted: list[str]) -> None:
    """Only ever in a pod, where a command could do as much itself.

    A container lists what is `deleted` apart, and its folders have no names.
    """
    for path in deleted:
        _remove(root / path.lstrip("/"))
    if not os.fstat(archive.fileno()).st_size:
        return
    mounts = mounts_in(root)
    with tarfile.open(fileobj=archive, errorlevel=0) as tar:
        for member in tar:
            place = root / member.name
            was_folder = place.is_dir() and not place.is_symlink()
            if not (member.isdir() and was_folder):
                _remove(place)
                continue
            listed = member.pax_headers.get(_NAMES)
            kept = set(json.loads(listed or "[]"))
            for child in list(place.iterdir()) if listed and os.access(place, os.R_OK) else ():
                if child.name not in kept and not any(m.is_relative_to(child) for m in mounts):
                    _remove(child)
        tar.extractall(root, numeric_owner=True, filter="fully_trusted")


def _changed(root: Path, since_ns: int) -> Iterator[tuple[Path, list[str]]]:
    mounts, folders = set(map(str, mounts_in(root))), [str(root)]
    while folders:
        folder = Path(folders.pop())
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            continue
        if folder.lstat().st_ctime_ns >= since_ns:
            yield folder, [entry.name for entry in entries]
        for entry in entries:
            with suppress(OSError):
                if entry.path in mounts:
                    continue
                if stat.S_ISDIR((info := entry.stat(follow_symlinks=False)).st_mode):
                    folders.append(entry.path)
                elif info.st_ctime_ns >= since_ns:
                    yield Path(entry.path), []


def mounts_in(root: Path) -> list[Path]:
    def unescape(name: bytes) -> bytes:
        return re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), name)

    lines = Path("/proc/self/mounts").read_bytes().splitlines()
    places = (Path(os.fsdecode(unescape(line.split()[1]))) for line in lines)
    return [place for place in places if root in place.parents]


def _remove(place: Path) -> None:
    with suppress(OSError):
        if place.is_dir() and not place.is_symlink():
            remove(place)
        else:
            place.unlink()
