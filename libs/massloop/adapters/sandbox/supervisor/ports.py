"""Loopback ports of a command's that lead to the executor's Unix sockets.

How a connection gets out depends on what confines the command. With a network namespace, it listens
in there and hands us the socket. Under Landlock with no network, we make each connection for it.
Otherwise it shares the host's loopback, and we listen there.
"""

import errno
import fcntl
import os
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .plan import Plan

HOST = "127.0.0.1"
LISTEN_INSIDE = """
import _socket as s, os, sys
_, channel, ports, *argv = sys.argv
channel = s.socket(fileno=int(channel))
for port in ports.split(","):
    listener = s.socket()
    listener.bind(("127.0.0.1", int(port)))
    listener.listen(128)
    descriptor = listener.fileno().to_bytes(4, sys.byteorder)
    channel.sendmsg([b"."], [(s.SOL_SOCKET, s.SCM_RIGHTS, descriptor)])
    listener.close()
channel.close()
import _signal
for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
    _signal.signal(ignored_by_python, _signal.SIG_DFL)
os.execv(argv[0], argv)
"""
"""Runs in the command's network namespace, and then becomes the command."""

_ADD_DESCRIPTOR, _AT_THIS_NUMBER = 0x40182103, 1
_places = threading.BoundedSemaphore(256)
"""Each connection costs two threads, which no limit of the command's counts."""


def serve(plan: Plan) -> None:
    """Start relaying for the listeners that the plan has, or will be handed."""
    for listener, path in plan.listeners:
        _spawn(_accept, socket.socket(fileno=listener), path)
    if plan.channel:
        _spawn(_receive, socket.socket(fileno=plan.channel), plan)


def connect_for(plan: Plan, listener: int, key: int, pid: int, arguments: list[int]) -> None:
    """Answer a `connect`, by putting a connected socket in the place of the caller's.

    The caller's own call never goes on, so changing the address afterwards gains it nothing.
    """
    descriptor = arguments[0] % 2**32
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        address = os.pread(memory.fileno(), 8, arguments[1])
    family = struct.pack("H", socket.AF_INET)
    ways = {family + struct.pack("!H", p) + socket.inet_aton(HOST): to for p, to in plan.ports}
    if address not in ways:
        raise OSError(errno.ENETUNREACH, "no network")
    facts = Path(f"/proc/{pid}/fdinfo/{descriptor}").read_text().split()
    flags = int(facts[facts.index("flags:") + 1], 8)
    with socket.create_server((HOST, 0)) as server, socket.socket() as theirs:
        theirs.connect(server.getsockname())
        while (accepted := server.accept())[1] != theirs.getsockname():
            accepted[0].close()
        _relay(accepted[0], ways[address])
        theirs.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        theirs.setblocking(not flags & os.O_NONBLOCK)
        order = (key, _AT_THIS_NUMBER, theirs.fileno(), descriptor, flags & os.O_CLOEXEC)
        fcntl.ioctl(listener, _ADD_DESCRIPTOR, struct.pack("QIIII", *order))


def _receive(channel: socket.socket, plan: Plan) -> None:
    for _, path in plan.ports:
        for listener in socket.recv_fds(channel, 1, 1)[1]:
            _spawn(_accept, socket.socket(fileno=listener), path)


def _accept(listener: socket.socket, path: str) -> None:
    while True:
        with suppress(ConnectionError):
            _relay(listener.accept()[0], path)


def _relay(inner: socket.socket, path: str) -> None:
    if _places.acquire(blocking=False):
        _spawn(_both_ways, inner, path)
    else:
        inner.close()


def _both_ways(inner: socket.socket, path: str) -> None:
    with suppress(OSError), inner, socket.socket(socket.AF_UNIX) as outer:
        inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        outer.connect(path)
        back = _spawn(_copy, outer, inner)
        _copy(inner, outer)
        back.join()
    _places.release()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _spawn(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread
