"""The limits that are held by watching, since the kernel's own need cgroups or a spare user id.

A command can overshoot between samples, and files that it holds open after deleting them are
limited only one by one.
"""

import errno
import math
import os
import resource
import signal
import time
from contextlib import suppress
from pathlib import Path

from .family import Family
from .plan import Plan

MAX_FILES = 100_000
_PROCESS_SECONDS, _DISK_SECONDS = 0.1, 0.25


def machine_threads() -> int:
    """The threads of the whole machine, in one cheap read; 0 where that is not known."""
    try:
        return int(Path("/proc/loadavg").read_bytes().split()[3].partition(b"/")[2])
    except OSError:
        return 0


def most_threads(plan: Plan) -> int:
    return max(1024, 32 * plan.processes)


def disk_is_over(plan: Plan) -> bool:
    return bytes_kept(plan) > plan.disk_bytes


def bytes_kept(plan: Plan) -> float:
    """In the command's folders. Infinite as soon as they are seen to be past a limit."""
    size = files = 0
    folders = list(plan.writable)
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    with suppress(FileNotFoundError):
                        info = entry.stat(follow_symlinks=False)
                        size += max(info.st_size, 512 * info.st_blocks)
                    files += 1
                    if size > plan.disk_bytes or files > MAX_FILES:
                        return math.inf
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.ENAMETOOLONG, errno.ELOOP):
                raise
            return math.inf  # A folder that is locked, or too deep to name, could hold anything.
    return size


def memory_was_over(plan: Plan) -> bool:
    """Whether one of the collected processes was past the limit, between two samples."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10 > plan.memory_bytes


class Watch:
    """Made just before the command starts."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._threads = machine_threads()
        now = time.monotonic()
        self._deadline = now + plan.seconds
        self._next_count = now + _PROCESS_SECONDS
        self._next_walk = now + _DISK_SECONDS

    def passed(self, family: Family) -> str | None:
        """The limit that the command is past, if any. Cheap to call often."""
        now = time.monotonic()
        if now >= self._deadline:
            return "time"
        threads = machine_threads()
        surge = threads - self._threads > self._plan.processes
        if surge or now >= self._next_count:
            self._threads = threads
            if surge:  # A fork bomb would leave us no processor to count it with.
                family.signal_group(signal.SIGSTOP)
            if limit := self._count(family):
                return limit
            if surge:
                family.signal_group(signal.SIGCONT)
            self._next_count = time.monotonic() + _PROCESS_SECONDS
        elif now >= self._next_walk:
            spent = time.process_time()
            if disk_is_over(self._plan):
                return "workspace"
            pause = max(_DISK_SECONDS, 4 * (time.process_time() - spent))
            self._next_walk = time.monotonic() + pause
        return None

    def _count(self, family: Family) -> str | None:
        import psutil

        members = family.members()
        if len(members) > self._plan.processes:
            return "processes"
        resident: dict[psutil.Process, int] = {}
        threads = 0
        for member in members:
            with suppress(psutil.Error):
                resident[member] = member.memory_info().rss
                threads += member.num_threads()
        if threads > most_threads(self._plan):
            return "processes"
        if sum(resident.values()) > self._plan.memory_bytes:
            # Forked workers share pages. Counting those once is slower, so it comes second.
            for member in members:
                try:
                    resident[member] = getattr(member.memory_full_info(), "pss")  # noqa: B009
                except psutil.NoSuchProcess:
                    resident[member] = 0
                except (psutil.AccessDenied, AttributeError):
                    continue
        return "memory" if sum(resident.values()) > self._plan.memory_bytes else None
