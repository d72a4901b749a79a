"""What the owner of a machine lets a run's sandbox settings ask for.

Whoever may start a run writes those settings, and on a server that is not whoever holds its keys.
"""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from massloop.domain.network import covers, split_host
from massloop.domain.settings import SandboxSettings
from massloop.errors import FatalError

VARIABLE = "MASSLOOP_SANDBOX_ALLOW"
_WORDS = ("network", "none", "containers")
_VARIABLE = "variable:"
_HOST = "network:"


def secret_folders() -> list[Path]:
    """Where this process is given credentials as files."""
    keys = os.environ.get("MASSLOOP_KEYS")
    return [*([Path(keys)] if keys else []), Path("/var/run/secrets")]


def settle_allowance(*, deployed: bool) -> None:
    """At a server's start. One that other people use allows nothing that it was not told to."""
    if _allowed() is None and deployed:
        os.environ[VARIABLE] = "[]"


def is_restricted() -> bool:
    return _allowed() is not None


def refuse_excess(settings: SandboxSettings) -> None:
    allowed = _allowed()
    if allowed is None:
        return
    for name in settings.variables:
        if f"{_VARIABLE}{name}" not in allowed:
            raise FatalError(
                f"this server does not allow {name} in sandbox.variables. Take it out of the "
                f"config, or have {_VARIABLE}{name} added to {VARIABLE}."
            )
    if settings.test_network and "network" not in allowed:
        raise _refusal("sandbox.test_network", "network", "network")
    if settings.kind == "none" and "none" not in allowed:
        raise _refusal("sandbox.kind: none", "none", "unconfined")
    hosts = tuple(entry.removeprefix(_HOST) for entry in allowed if entry.startswith(_HOST))
    if not covers("network" in allowed or hosts, settings.network):
        raise _refusal("sandbox.network", f"network, or {_HOST}HOST for each host,", "network")
    folders = [Path(name).resolve() for name in allowed if name.startswith("/")]
    for name in settings.readable:
        if not any(map(Path(name).expanduser().resolve().is_relative_to, folders)):
            raise _refusal(f"{name} in sandbox.readable", "its folder", "readable")
    if settings.python:
        # It runs once unconfined, to say where its packages are. Only its folder is resolved,
        # since a virtual environment's interpreter is a link to another.
        program = Path(settings.python).expanduser()
        folder = Path(shutil.which(program) or program).parent.resolve()
        if not any(map(folder.is_relative_to, folders)):
            raise _refusal(f"{settings.python} as sandbox.python", "its folder", "readable")


def allows_containers() -> bool:
    """A task can name any image that the engine has, and a Dockerfile's steps have the network."""
    allowed = _allowed()
    return allowed is None or "containers" in allowed


def refuse_container(settings: SandboxSettings, hidden: Sequence[Path]) -> None:
    refuse_excess(settings)
    if not allows_containers():
        raise FatalError(
            f"this server does not allow containers. Have containers added to {VARIABLE}, or on "
            "Kubernetes set `sandbox.kind: pod`"
        )
    for name in settings.readable:
        path = Path(name).expanduser().resolve()
        for secret in (*(folder.resolve() for folder in hidden), Path("/proc"), Path("/dev")):
            if path.is_relative_to(secret) or secret.is_relative_to(path):
                raise FatalError(
                    f"sandbox.readable names {name}, which would show {secret} to a container. "
                    "Name only the folders that commands need."
                )


def _allowed() -> list[str] | None:
    text = os.environ.get(VARIABLE)
    if not text:
        return None
    try:
        entries = json.loads(text)
    except ValueError:
        entries = None
    if isinstance(entries, list) and all(
        isinstance(entry, str)
        and (entry in _WORDS or entry.startswith(("/", _VARIABLE)) or _is_host(entry))
        for entry in entries
    ):
        return entries
    raise FatalError(
        f'{VARIABLE} must be a JSON list of absolute folders, "network", "network:HOST", '
        '"none", "containers" and "variable:NAME", such as ["/opt/analysis"] or [].'
    )


def _is_host(entry: str) -> bool:
    with suppress(ValueError):
        return entry.startswith(_HOST) and bool(split_host(entry.removeprefix(_HOST)))
    return False


def _refusal(asked: str, entry: str, value: str) -> FatalError:
    return FatalError(
        f"this server does not allow {asked}. Take it out of the config, or have {entry} added to "
        f"{VARIABLE} (in the Helm chart, the value sandbox.{value})."
    )
