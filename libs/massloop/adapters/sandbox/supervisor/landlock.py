"""Confinement that needs no privilege and no namespace."""

import os
import stat
import struct

from . import kernel, seccomp
from .plan import Plan

OLDEST_ABI = 3
"""That of Linux 6.2. Before it, any file could be truncated."""
_SCOPES_ABI = 6

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER, _TRUNCATE = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 14
_MAKE_DEVICE = 1 << 6 | 1 << 11
_EVERYTHING = (1 << 15) - 1
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_ABSTRACT_SOCKETS_AND_SIGNALS = 3

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# The rest of /proc would show other processes' command lines.
_MACHINE_FACTS = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat")


def abi() -> int:
    """The kernel's version of Landlock; 0 if it has none."""
    try:
        return kernel.call("landlock_create_ruleset", 0, 0, 1)
    except OSError:
        return 0


def confine(plan: Plan) -> int:
    """Confine this process for good. Returns the descriptor on which it asks to change modes."""
    scoped = plan.landlock_abi >= _SCOPES_ABI
    handled = struct.pack("QQQ", _EVERYTHING, 0, _ABSTRACT_SOCKETS_AND_SIGNALS if scoped else 0)
    ruleset = kernel.call("landlock_create_ruleset", handled, len(handled), 0)
    for path in (*plan.readable, *_MACHINE_FACTS):
        _allow(ruleset, path, _EXECUTE | _READ_FILE | _READ_FOLDER)
    for path in _DEVICES:
        _allow(ruleset, path, _READ_FILE | _WRITE_FILE | _TRUNCATE)
    for path in plan.writable:
        _allow(ruleset, path, _EVERYTHING & ~_MAKE_DEVICE)
    # In this order, since only the first keeps root from regaining its capabilities at exec.
    kernel.prctl(kernel.SET_NO_NEW_PRIVILEGES, 1)
    kernel.call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))
    kernel.call("landlock_restrict_self", ruleset, 0)
    return seccomp.install(seccomp.for_landlock(plan.network, bool(plan.ports), scoped))


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except (FileNotFoundError, PermissionError):
        return
    if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
        rights &= _ON_FILES
    kernel.call("landlock_add_rule", ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
    os.close(descriptor)
