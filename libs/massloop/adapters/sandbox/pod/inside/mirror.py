"""One of two copies of a folder, which are kept alike by passing on what has changed.

What comes from a pod is a model's. So `apply` takes only files, folders and links, writes through
no link, and holds the whole to its limits, whatever the other end has checked.
"""

import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from massloop.adapters.sandbox.pod.inside.wire import CHUNK, MAX_MESSAGE, BrokenWireError
from massloop.adapters.sandbox.supervisor.limits import MAX_FILES
from massloop.adapters.sandbox.supervisor.main import remove

MAX_DEPTH = 100
MAX_PATH_BYTES = 2_048
_TICK_NS = 15_000_000
"""A file's times move in steps of up to 10 ms, so a change within one would not show."""


class TooLargeError(Exception):
    """The folder is past its limit of bytes, files or depth."""


class Change(NamedTuple):
    """A file's contents go apart, one after another in the order of the changes."""

    path: str
    kind: str
    """gone, folder, file or link."""
    mode: int = 0
    size: int = 0
    modified: int = 0
    target: str = ""


class _Stamp(NamedTuple):
    mode: int
    size: int = 0
    modified: int = 0
    changed: int = 0
    inode: int = 0


class Mirror:
    def __init__(self, root: Path, owner: tuple[int, int] | None = None) -> None:
        """`owner` is the user and the group of what it writes, if not this process's."""
        self._root, self._owner = root, owner
        self._known: dict[str, _Stamp] = {}
        """What both copies have."""

    def collect(self, contents: BinaryIO, most_bytes: int | None = None) -> list[Change]:
        """What has changed since the copies were last alike.

        Give `most_bytes` if a command has had the folder. Then what it locked is unlocked, and
        TooLargeError leaves the changes for a later call.
        """
        found = dict(self._walk(most_bytes))
        changes = [Change(path, "gone") for path in self._known if path not in found]
        fresh = sorted(path for path, stamp in found.items() if stamp != self._known.get(path))
        newest = max((found[path].changed for path in fresh), default=0)
        time.sleep(min(max(newest + _TICK_NS - time.time_ns(), 0), _TICK_NS) / 1e9)
        for path in fresh:
            try:
                changes.append(self._read(path, found[path], contents))
            except OSError:
                if _stamp(self._root / path) == found[path]:
                    raise
                changes.append(Change(path, "gone"))  # For now: another command is at it.
                del found[path]
        self._known = found
        return changes

    def apply(self, listed: object, contents: BinaryIO, most_bytes: int | None = None) -> None:
        """Raises BrokenWireError, before it writes, for what no `collect` would give."""
        for change in self._checked(listed, most_bytes):
            place = self._root / change.path
            if change.kind == "gone":
                if self._is_reached(change.path):
                    _clear(place)
                self._known.pop(change.path, None)
                continue
            self._make_folders(change.path if change.kind == "folder" else _above(change.path))
            if change.kind == "folder":
                place.chmod(change.mode & 0o777 | 0o700)
            else:
                _clear(place)
                _write(place, change, contents)
            if self._owner:
                os.lchown(place, *self._owner)
            if stamp := _stamp(place):
                self._known[change.path] = stamp

    def _checked(self, listed: object, most_bytes: int | None) -> list[Change]:
        if not isinstance(listed, list) or not all(map(_is_change, listed)):
            raise BrokenWireError("a change is malformed, or leaves its folder")
        changes = [Change(*fields) for fields in listed]
        sizes = {path: stamp.size for path, stamp in self._known.items()}
        for change in changes:
            if change.kind == "gone":
                sizes.pop(change.path, None)
                continue
            sizes[change.path], above = change.size, change.path
            while (above := _above(above)) and above not in sizes:
                sizes[above] = 0
            if most_bytes and len(sizes) > 2 * MAX_FILES:
                break
        # This copy may have grown too, since the other was measured.
        if most_bytes and (len(sizes) > 2 * MAX_FILES or sum(sizes.values()) > 2 * most_bytes):
            raise BrokenWireError("the changes are too large")
        return changes

    def _walk(self, most_bytes: int | None) -> Iterator[tuple[str, _Stamp]]:
        folders, size, count, listing = [""], 0, 0, 0
        if most_bytes:
            _unlock(self._root, stat.S_IRWXU)
        while folders:
            folder = folders.pop()
            try:
                names = os.listdir(self._root / folder)  # noqa: PTH208 - there may be 100,000.
            except (FileNotFoundError, NotADirectoryError):
                continue
            for name in names:
                path = f"{folder}/{name}" if folder else name
                if most_bytes and not _is_inside(path):
                    raise TooLargeError
                place = f"{self._root}/{path}"
                if not (stamp := _stamp(place)):
                    continue
                needed = 0o500 if stat.S_ISDIR(stamp.mode) else 0o400
                if most_bytes and stamp.mode & needed != needed:
                    _unlock(Path(place), needed)
                    stamp = _stamp(place) or stamp
                size, count = size + stamp.size, count + 1
                listing += len(json.dumps(path)) + 80 + 6 * stamp.size * stat.S_ISLNK(stamp.mode)
                if most_bytes and (size > most_bytes or count > MAX_FILES or listing > MAX_MESSAGE):
                    raise TooLargeError
                if stat.S_ISDIR(stamp.mode):
                    folders.append(path)
                yield path, stamp

    def _read(self, path: str, stamp: _Stamp, contents: BinaryIO) -> Change:
        place, mode = self._root / path, stat.S_IMODE(stamp.mode)
        if stat.S_ISDIR(stamp.mode):
            return Change(path, "folder", mode)
        if stat.S_ISLNK(stamp.mode):
            return Change(path, "link", target=os.readlink(place))  # noqa: PTH115 - as it is spelt.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with os.fdopen(os.open(place, flags), "rb", buffering=0) as file:
            return Change(path, "file", mode, _copy(file, contents, stamp.size), stamp.modified)

    def _is_reached(self, path: str) -> bool:
        """Whether all above it are folders, and none a link."""
        above = _above(path)
        return not above or (self._is_reached(above) and _is_folder(self._root / above))

    def _make_folders(self, path: str) -> None:
        place = self._root
        for name in filter(None, path.split("/")):
            place /= name
            if not _is_folder(place):
                _clear(place)
                place.mkdir()


def _write(place: Path, change: Change, contents: BinaryIO) -> None:
    _unlock(place.parent, stat.S_IRWXU)
    if change.kind == "link":
        place.symlink_to(change.target)
        return
    with place.open("xb") as file:
        if _copy(contents, file, change.size) < change.size:
            raise BrokenWireError("a file's contents are cut short")
        file.flush()
        os.fchmod(file.fileno(), change.mode & 0o777 | 0o400)
        os.utime(file.fileno(), ns=(change.modified, change.modified))


def _is_change(fields: object) -> bool:
    match fields:
        case [str(path), str(kind), int(), int(size), int(modified), str(target)]:
            link = 0 < len(_bytes(target)) < 4_096
            known = link if kind == "link" else kind in ("gone", "folder", "file")
            return known and _is_inside(path) and size >= 0 and abs(modified) < 2**65
    return False


def _is_inside(path: str) -> bool:
    names = (whole := _bytes(path)).split(b"/")
    plain = all(name not in (b"", b".", b"..") and len(name) <= 255 for name in names)
    return plain and len(names) <= MAX_DEPTH and len(whole) <= MAX_PATH_BYTES


def _bytes(name: str) -> bytes:
    """Empty if no file could be called that."""
    with suppress(UnicodeError):
        return b"" if "\0" in name else os.fsencode(name)
    return b""


def _above(path: str) -> str:
    return path.rpartition("/")[0]


def _stamp(place: Path | str) -> _Stamp | None:
    """None for a pipe, a socket or a device, as for nothing."""
    try:
        info = os.lstat(place)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISDIR(info.st_mode):
        return _Stamp(info.st_mode)
    if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
        return _Stamp(info.st_mode, info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino)
    return None


def _is_folder(place: Path) -> bool:
    return bool((stamp := _stamp(place)) and stat.S_ISDIR(stamp.mode))


def _clear(place: Path) -> None:
    _unlock(place.parent, stat.S_IRWXU)
    if _is_folder(place):
        remove(place)
    else:
        place.unlink(missing_ok=True)


def _unlock(place: Path, rights: int) -> None:
    with suppress(FileNotFoundError):
        if (mode := place.lstat().st_mode) & rights != rights:
            place.chmod(stat.S_IMODE(mode) | rights)


def _copy(source: BinaryIO, sink: BinaryIO, most: int) -> int:
    done = 0
    while done < most and (data := source.read(min(CHUNK, most - done))):
        done += sink.write(data)
    return done
