"""The memory of this process's cgroup, which its commands share.

Under Kubernetes with cgroups 2, the kernel answers one allocation past the limit by killing every
process of the container. So a command must be ended before that.
"""

import os
from pathlib import Path
from typing import NamedTuple

_FILES = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")),
    "memory": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}
"""In cgroups 2 and 1: the limit, the use, and the parts of it that the kernel can take back."""


class Memory(NamedTuple):
    limit: int
    use: Path
    reclaimable: tuple[str, ...]

    @property
    def margin(self) -> int:
        """What commands could take between two looks, and so are not given."""
        return min(self.limit // 8, 1 << 30)

    def free(self) -> int:
        words = read(self.use.with_name("memory.stat")).decode().split()
        figures = dict(zip(words[::2], words[1::2], strict=False))
        cached = sum(int(figures.get(name, 0)) for name in self.reclaimable)
        return self.limit - int(read(self.use) or 0) + cached


def limited_memory() -> Memory | None:
    """That of the tightest group above this process, if it has less than the machine."""
    found = []
    for controller, (limit, use, reclaimable) in _FILES.items():
        for folder in groups(controller):
            if (text := read(folder / limit).strip()).isdigit():
                found.append(Memory(int(text), folder / use, reclaimable))
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min((memory for memory in found if memory.limit < machine), default=None)


def groups(controller: str) -> list[Path]:
    """This process's group and those above it. In cgroups 2 the controller has no name."""
    for line in os.fsdecode(read("/proc/self/cgroup")).splitlines():
        _, named, group = line.split(":", 2)
        if named == controller:
            # In a container the root is the group itself, whatever the host calls it.
            own = Path(group.lstrip("/"))
            return [Path("/sys/fs/cgroup", controller, part) for part in (own, *own.parents)]
    return []


def read(path: Path | str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""
