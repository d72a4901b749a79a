"""Storing a folder that commands may have left in any state.

Nothing else may be running in it.
"""

import os
import stat
from itertools import count
from pathlib import Path

from massloop.adapters.artifacts.trees import MAX_DEPTH, MAX_FILES, TreeTooLargeError
from massloop_executor.files import MAX_PATH_BYTES


def make_storable(root: Path) -> None:
    """Let the owner read everything, and refuse what is too deep to store and restore."""
    _allow(root, root.stat().st_mode, stat.S_IRWXU)
    folders = [(root, 0)]
    start = len(os.fsencode(root)) + 1
    seen = count(1)
    while folders:
        folder, depth = folders.pop()
        with os.scandir(folder) as entries:
            for entry in entries:
                too_long = len(os.fsencode(entry.path)) - start > MAX_PATH_BYTES
                if too_long or depth >= MAX_DEPTH or next(seen) > 2 * MAX_FILES:
                    raise TreeTooLargeError("the workspace has too many or too deep folders")
                mode = entry.stat(follow_symlinks=False).st_mode
                if stat.S_ISDIR(mode):
                    _allow(Path(entry.path), mode, stat.S_IRUSR | stat.S_IXUSR)
                    folders.append((Path(entry.path), depth + 1))
                elif stat.S_ISREG(mode):
                    _allow(Path(entry.path), mode, stat.S_IRUSR)


def _allow(path: Path, mode: int, rights: int) -> None:
    if mode & rights != rights:
        path.chmod(stat.S_IMODE(mode) | rights)
