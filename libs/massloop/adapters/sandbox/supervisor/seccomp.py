"""Seccomp filters, for what neither namespaces nor Landlock confine.

Not by libseccomp: it has no rule for "every call newer than those reviewed", and Landlock must work
with nothing installed.
"""

import ctypes
import errno
import os
import struct

from . import kernel

_LOAD, _AND, _SKIP, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x05, 0x15, 0x35, 0x06
_ALLOW, _ASK, _ERROR, _KILL = 0x7FFF0000, 0x7FC00000, 0x00050000, 0x80000000
_REFUSE = _ERROR | errno.EPERM
_ABSENT = _ERROR | errno.ENOSYS  # C libraries and runtimes fall back to an older call on this.

_FIRST_UNREVIEWED_CALL = 463
_UNIX, _INTERNET = (1,), (2, 10, 16)  # Name lookup wants netlink beside IPv4 and IPv6.
_STREAM, _SEQPACKET = 1, 5
_IPV4, _TCP, _FAST_OPEN = 2, 6, 0x20000000
_NEW_USER_NAMESPACE = 0x10000000
_F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 8, 15, 0x8901, 0x8902


def for_bubblewrap() -> bytes:
    # Some families, vsock for one, pay no heed to network namespaces.
    return _program(_only("socket", 0, _UNIX + _INTERNET))


def for_landlock(network: bool, ports: bool, signals_are_scoped: bool) -> bytes:
    rules = [
        _only_ports() if ports else _only("socket", 0, _INTERNET if network else ()),
        # One end of a datagram pair can be pointed at any other socket.
        _only("socketpair", 1, (_STREAM, _SEQPACKET), mask=0xF),
        # Landlock does not guard a file's metadata.
        _answer(_ASK, "chmod fchmod fchmodat"),
        _answer(_ABSENT, "fchmodat2"),
        _answer(_ERROR | 0, "chown fchown lchown fchownat"),  # As root, tar and cp -p insist.
        _answer(_ERROR | errno.ENOTSUP, "setxattr lsetxattr fsetxattr"),
        _answer(_ERROR | errno.ENOTSUP, "removexattr lremovexattr fremovexattr"),
        # Nor does it guard the limits and priorities of the same user's other processes.
        _only("prlimit64", 0, (0,)),
        _only("setpriority", 0, (0,)),
        _only("setpriority", 1, (0,)),
        *(_only(f"sched_set{x}", 0, (0,)) for x in ("affinity", "attr", "param", "scheduler")),
        _answer(_REFUSE, "ioprio_set"),
    ]
    if not signals_are_scoped:
        rules += [
            _answer(_REFUSE, "kill tkill tgkill pidfd_send_signal"),
            _answer(_REFUSE, "rt_sigqueueinfo rt_tgsigqueueinfo"),
            _never("fcntl", 1, (_F_SETOWN, _F_SETOWN_EX)),
            _never("ioctl", 1, (_FIOSETOWN, _SIOCSPGRP)),
        ]
    return _program(*rules)


def _only_ports() -> bytes:
    """TCP sockets that only the supervisor can connect. Landlock's own rule takes any host."""
    flags = (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3))
    return b"".join(
        [
            _only("socket", 0, (_IPV4,)),
            _only("socket", 1, (_STREAM,), mask=0xF),
            _only("socket", 2, (0, _TCP)),
            _answer(_ASK, "connect"),
            _answer(_REFUSE, "bind listen"),
            *(_never(name, at, (_FAST_OPEN,), mask=_FAST_OPEN) for name, at in flags),
        ]
    )


def install(program: bytes) -> int:
    """Filter this process and its children. Returns the descriptor on which they ask."""
    set_filter, new_listener = 1, 8
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    return kernel.call("seccomp", set_filter, new_listener, header)


def _program(*rules: bytes) -> bytes:
    return b"".join(
        [
            _step(_LOAD, 4),
            _step(_IF_EQUAL, kernel.ARCHITECTURES[os.uname().machine], yes=1),
            _step(_RETURN, _KILL),
            _step(_LOAD, 0),
            _step(_IF_AT_LEAST, _FIRST_UNREVIEWED_CALL, no=1),
            _step(_RETURN, _ABSENT),
            # A filter cannot see what io_uring does, nor the flags of clone3.
            _answer(_ABSENT, "io_uring_setup clone3"),
            _never("clone", 0, (_NEW_USER_NAMESPACE,), mask=_NEW_USER_NAMESPACE),
            _answer(_REFUSE, "unshare setns bpf perf_event_open userfaultfd syslog"),
            _answer(_REFUSE, "add_key keyctl request_key"),
            # These hold memory that no process is charged for, or are shared with the host.
            _answer(_ABSENT, "memfd_create memfd_secret mq_open mq_unlink shmget shmat shmctl"),
            _answer(_ABSENT, "msgget msgsnd msgrcv msgctl semget semop semtimedop semctl"),
            *rules,
            _step(_RETURN, _ALLOW),
        ]
    )


def _answer(action: int, names: str) -> bytes:
    return b"".join(_on(name, _step(_RETURN, action)) for name in names.split())


def _only(name: str, argument: int, values: tuple[int, ...], mask: int = 0xFFFFFFFF) -> bytes:
    return _on(name, _match(argument, values, mask) + _step(_RETURN, _REFUSE))


def _never(name: str, argument: int, values: tuple[int, ...], mask: int = 0xFFFFFFFF) -> bytes:
    return _on(name, _match(argument, values, mask) + _step(_SKIP, 1) + _step(_RETURN, _REFUSE))


def _match(argument: int, values: tuple[int, ...], mask: int) -> bytes:
    """Skips the step that follows if the argument's low half, masked, is one of `values`."""
    tests = [_step(_IF_EQUAL, value, yes=len(values) - i) for i, value in enumerate(values)]
    return b"".join([_step(_LOAD, 16 + 8 * argument), _step(_AND, mask), *tests])


def _on(name: str, steps: bytes) -> bytes:
    number = kernel.number(name)
    if number is None:
        return b""
    return _step(_LOAD, 0) + _step(_IF_EQUAL, number, no=len(steps) // 8) + steps


def _step(code: int, value: int, yes: int = 0, no: int = 0) -> bytes:
    return struct.pack("HBBI", code, yes, no, value)
