"""`chmod` on behalf of a command under Landlock, which would allow it on any file of the user's."""

import errno
import fcntl
import os
import select
import struct
from contextlib import suppress
from pathlib import Path

from . import kernel, ports
from .plan import Plan

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_QUESTION = struct.Struct("QI4xi12x6Q")
_CURRENT_FOLDER = -100


def serve(listener: int, plan: Plan) -> None:
    """Answer until no process of the command is left. Its `connect` is asked here too."""
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    while poller.poll()[0][1] & select.POLLIN:
        with suppress(FileNotFoundError):  # The caller was interrupted, or is dead.
            question = fcntl.ioctl(listener, _RECEIVE, bytes(_QUESTION.size))
            key, pid, call, *arguments = _QUESTION.unpack(question)
            code = 0
            try:
                if call == kernel.number("connect"):
                    ports.connect_for(plan, listener, key, pid, arguments)
                else:
                    _change(*_request(pid, call, arguments), plan.writable)
            except (OSError, OverflowError) as error:
                code = getattr(error, "errno", None) or errno.EFAULT
            fcntl.ioctl(listener, _SEND, struct.pack("QqiI", key, 0, -code, 0))


def _request(pid: int, call: int, arguments: list[int]) -> tuple[Path, int]:
    """The path, as this process can reach it, and the mode."""
    process = Path(f"/proc/{pid}")
    if call == kernel.number("chmod"):
        arguments = [_CURRENT_FOLDER, *arguments]
    descriptor = (arguments[0] + 2**31) % 2**32 - 2**31
    start = process / ("cwd" if descriptor == _CURRENT_FOLDER else f"fd/{descriptor}")
    if call == kernel.number("fchmod"):
        return start, arguments[1]
    with (process / "mem").open("rb", buffering=0) as memory:
        name = os.pread(memory.fileno(), 4096, arguments[1]).partition(b"\0")[0]
    path = start / os.fsdecode(name)
    if path.is_relative_to("/proc/self"):  # The C library's way not to follow a link.
        path = process / path.relative_to("/proc/self")
    return path, arguments[2]


def _change(path: Path, mode: int, writable: list[str]) -> None:
    # The file is held open, so the command cannot swap it between the check and the change.
    descriptor = os.open(path, os.O_PATH)
    try:
        held = Path(f"/proc/self/fd/{descriptor}")
        if not any(map(held.readlink().is_relative_to, writable)):
            raise PermissionError(errno.EPERM, "outside the workspace")
        held.chmod(mode & 0o777)
    finally:
        os.close(descriptor)
