"""Whether the machine ran out of something under a command that was within its own limits.

The kernel tells only the command, which may say nothing, and a command may print anything. So each
finding rests on the kernel's own figures, and a complaint counts only where those bear it out.
"""

import errno
import os
import resource
from contextlib import suppress
from pathlib import Path

from .cgroup import groups, limited_memory, read
from .family import Family
from .limits import MAX_FILES, bytes_kept, machine_threads
from .plan import Plan

_NO_PROCESS = (b"Resource temporarily unavailable", b"can't start new thread")


class Disk:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        info = os.statvfs(folder)
        self.at_start = self.least = info.f_bavail * info.f_frsize
        self.least_files = MAX_FILES
        # File systems refuse a write a little before their last block.
        self.margin = min(info.f_blocks * info.f_frsize // 64, 4 << 20)
        self.sample()

    def sample(self) -> bool:
        """Whether it has been seen full. A disk that does not count something reports 0 in all."""
        info = os.statvfs(self.folder)
        self.least = min(self.least, info.f_bavail * info.f_frsize)
        if info.f_files:
            self.least_files = min(self.least_files, info.f_favail)
        return self.least < self.margin or not self.least_files


class Machine:
    """Made just before the command starts."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        folders = {Path(path).stat().st_dev: path for path in reversed(plan.writable)}
        self._disks = [Disk(folder) for folder in folders.values()]
        self._kill_counter, self._refusal_counters = _counters()
        self._kills, self._refusals = self._counts()
        self._memory, self._was_short = limited_memory(), False
        short = any(disk.at_start < plan.disk_bytes for disk in self._disks)
        self._kept = bytes_kept(plan) if short else 0
        self._written = _count("/proc/self/io", b"wchar:")

    def has_full_disk(self) -> bool:
        """Cheap to call often."""
        with suppress(OSError):  # An unconfined command can remove its folders.
            return any(disk.sample() for disk in self._disks)
        return False

    def is_short_of_memory(self, family: Family) -> bool:
        """Whether the command holds more than is left, so that the largest are the first to go."""
        if self._memory and (free := self._memory.free()) < self._memory.margin:
            self._was_short = family.resident() > free
        return self._was_short

    def lack(self, output: bytes) -> tuple[str, str] | None:
        """What ran out, and for a disk a folder on it. Call it once every process is collected."""
        kills, refusals = self._counts()
        if kills > self._kills or self._was_short:
            return "memory", ""
        if refusals > self._refusals or (
            any(words in output for words in _NO_PROCESS) and self._has_few_processes()
        ):
            return "processes", ""
        if _says(output, errno.ENFILE) and _has_few_descriptors():
            return "file descriptors", ""
        return next((("disk", d.folder) for d in self._disks if self._filled(d, output)), None)

    def _filled(self, disk: Disk, output: bytes) -> bool:
        allowed = self._plan.disk_bytes
        with suppress(OSError):
            if disk.sample():
                return True
        if _says(output, errno.ENOSPC) and (disk.least < allowed or disk.least_files < MAX_FILES):
            return True
        if _says(output, errno.EDQUOT) and _quota_is_under(disk.folder, allowed):
            return True
        if not disk.margin or disk.at_start >= allowed:
            return False
        # A file can come and go between two samples. But the kernel adds what collected processes
        # wrote, pipes included, to their parent's count, and that bounds what was on the disk.
        written = _count("/proc/self/io", b"wchar:") - self._written - len(output)
        gone = written - max(bytes_kept(self._plan) - self._kept, 0)
        return gone > disk.least - disk.margin

    def _counts(self) -> tuple[int, int]:
        refusals = sum(_count(path, b"max") for path in self._refusal_counters)
        return _count(self._kill_counter, b"oom_kill"), refusals

    def _has_few_processes(self) -> bool:
        most = [_numbers(f"/proc/sys/kernel/{name}") for name in ("threads-max", "pid_max")]
        most.append([resource.getrlimit(resource.RLIMIT_NPROC)[1]])
        needed = machine_threads() + self._plan.processes
        return any(0 <= limit < needed for limits in most for limit in limits)


def _says(output: bytes, code: int) -> bool:
    return os.strerror(code).encode().lower() in output.lower()


def _has_few_descriptors() -> bool:
    used, _, most = _numbers("/proc/sys/fs/file-nr") or (0, 0, 1)
    return used > 0.9 * most


def _quota_is_under(folder: str, size: int) -> bool:
    """A user's quota does not show in a disk's figures."""
    import tempfile

    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            os.posix_fallocate(file.fileno(), 0, size)
    except (OSError, AttributeError) as error:
        return getattr(error, "errno", 0) == errno.EDQUOT
    return False


def _counters() -> tuple[str, list[str]]:
    """The files that count kills for lack of memory, and refused forks, in cgroups 1 or 2."""
    kills = [folder / "memory.events" for folder in groups("")]
    kills += [folder / "memory.oom_control" for folder in groups("memory")]
    refusals = [str(folder / "pids.events") for folder in (*groups(""), *groups("pids"))]
    return str(next(filter(read, kills), "/proc/vmstat")), refusals


def _numbers(path: str) -> list[int]:
    return [*map(int, read(path).split())]


def _count(path: str, name: bytes) -> int:
    words = read(path).split()
    return int(words[words.index(name) + 1]) if name in words else 0
