"""Finds out whether an image's ENTRYPOINT does anything that a task could depend on.

Kubernetes does not tell what it is, and can only run it first, before an agent's changes are put
back. So a pod leaves it out, and tries it in a container that is thrown away. `report` is the
command that it is given there, and `effect` runs in the next container, on the untouched image.
"""

import json
import os
import stat
import zlib
from contextlib import suppress
from pathlib import Path

import psutil

from massloop.adapters.sandbox.pod.inside import layer, paths

_REPORT = paths.VOLUME / "entrypoint.json"


def report() -> None:
    me = psutil.Process()
    ours, started = {me, *me.parents()}, []
    for process in set(psutil.process_iter()) - ours:
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                started.append(process.name())
    _REPORT.write_text(json.dumps([started, _folders()]))


def effect() -> str:
    """In words. Empty if it only ran its command."""
    if not _REPORT.exists():
        return "does not run the command that it is given"
    started, after = json.loads(_REPORT.read_text())
    if started:
        return f"starts {min(started)}"
    changed = [folder for folder, digest in _folders().items() if after.get(folder) != digest]
    return f"changes files in {min(changed)}" if changed else ""


def _folders() -> dict[str, int]:
    """A checksum of each one's entries."""
    mounts, waiting, found = set(map(str, layer.mounts_in(Path("/")))), ["/"], {}
    while waiting:
        folder, entries = waiting.pop(), []
        with suppress(OSError), os.scandir(folder) as listing:
            for entry in (entry for entry in listing if entry.path not in mounts):
                info = entry.stat(follow_symlinks=False)
                # A runtime makes folders, links and empty files of its own, anew each time.
                filled = stat.S_ISREG(info.st_mode) and info.st_size
                entries.append((entry.name, info.st_mode, info.st_uid, filled and info.st_mtime_ns))
                waiting += [entry.path] * stat.S_ISDIR(info.st_mode)
        found[folder] = zlib.crc32(ascii(sorted(entries)).encode())
    return found
