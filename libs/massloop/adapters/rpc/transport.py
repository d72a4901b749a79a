"""Addresses, tokens, keepalive and errors, alike on both ends of every call."""

import ipaddress
import os
import re
import resource
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import grpc

from massloop.adapters.artifacts.store import MissingArtifactError
from massloop.errors import (
    FatalError,
    InputError,
    MassloopError,
    OutageError,
    UpgradeError,
    explained,
)

Context = grpc.aio.ServicerContext[Any, Any]

OPEN_FILES = 65_536

# A server drops a client that pings more often than it allows, so the two are set together.
CHANNEL_OPTIONS = (
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
)
SERVER_OPTIONS = (
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.so_reuseport", 0),
    # Work for all of a replica's slots comes at once, and is taken up one by one. By default gRPC
    # drops calls once a thousand are waiting, or after 30 s.
    ("grpc.server.max_pending_requests", 8_192),
    ("grpc.server.max_pending_requests_hard_limit", 8_192),
    ("grpc.server_max_unrequested_time_in_server", 300),
)
_CODES: dict[type[MassloopError], grpc.StatusCode] = {
    MissingArtifactError: grpc.StatusCode.NOT_FOUND,
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
    OutageError: grpc.StatusCode.ABORTED,
    FatalError: grpc.StatusCode.FAILED_PRECONDITION,
    UpgradeError: grpc.StatusCode.OUT_OF_RANGE,
}


class UnreachableError(OutageError):
    """No answer came from the other end, as against one which says that something is down."""


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def allow_open_files() -> None:
    """Each model call in flight holds a socket, and many systems start a process with 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def split(address: str) -> tuple[str, int]:
    """A HOST:PORT's two parts, with no brackets around the host."""
    match = re.fullmatch(r"(?:([\w.-]{1,254})|\[([0-9A-Fa-f:.]+)\]):(\d{1,5})", address, re.ASCII)
    if not match or int(match[3]) > 65_535:
        raise InputError(f"{address!r} is not an address; write HOST:PORT, as in 127.0.0.1:7410")
    return match[1] or match[2], int(match[3])


def is_loopback(address: str) -> bool:
    host, _ = split(address)
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listener(address: str) -> socket.socket:
    """For an HTTP server."""
    host, port = split(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        bound = socket.create_server((host, port), family=family, backlog=1_024)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise FatalError(
            f"cannot listen on {host}:{port}: {cause}. Give another address with --listen"
        ) from None
    # asyncio does not for such a socket, and a reply's body would wait 40 ms behind its header.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound


def loopback(address: str) -> str:
    """`address`, if it is a HOST:PORT on this machine."""
    if not is_loopback(address):
        raise InputError(
            f"{address} is not a loopback address, and without certificates calls stay on this "
            "machine. Use 127.0.0.1, or set MASSLOOP_KEYS to a folder from massloop secrets"
        )
    return address


def credentials(token: str) -> tuple[tuple[str, str]]:
    return (("authorization", f"Bearer {token}"),)


@asynccontextmanager
async def errors_as_status(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except (MassloopError, OSError) as caught:
        error = explained(caught) if isinstance(caught, OSError) else caught
        codes = (code for kind, code in _CODES.items() if isinstance(error, kind))
        await context.abort(next(codes, grpc.StatusCode.INTERNAL), str(error))


def error_from(error: grpc.RpcError, address: str) -> MassloopError:
    """The error that the other end raised, or why it could not be reached."""
    code, details = error.code(), error.details() or ""
    if code in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
        return FatalError(f"the server at {address} {details}")
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return OutageError(details)
    if code in (
        grpc.StatusCode.UNAVAILABLE,
        grpc.StatusCode.DEADLINE_EXCEEDED,
        grpc.StatusCode.CANCELLED,
    ):
        return _unanswered(details, address)
    kind = next((kind for kind, known in _CODES.items() if known == code), None)
    return kind(details) if kind else MassloopError(f"the server at {address} failed: {details}")


def _unanswered(details: str, address: str) -> MassloopError:
    if "WRONG_VERSION_NUMBER" in details:
        return FatalError(f"the server at {address} has no certificate; unset MASSLOOP_KEYS for it")
    if re.search("CERTIFICATE_VERIFY_FAILED|(?i:hostname verification)|Peer name", details):
        return FatalError(
            f"the server at {address} has a certificate that is expired, another service's, or "
            "not from the ca.crt in MASSLOOP_KEYS; check the address, or renew the secrets"
        )
    hint = ", and do both ends have MASSLOOP_KEYS, or neither" if "closed" in details else ""
    return UnreachableError(
        f"no massloop server answers at {address}; is massloop serve running{hint}?"
    )
