"""What the owner of a machine lets a run's sandbox settings ask for.

Whoever may start a run writes those settings, and on a server that is not whoever holds its keys.
"""

import json
import os
import shutil
from pathlib import Path

from massloop.domain.settings import SandboxSettings
from massloop.errors import FatalError

VARIABLE = "MASSLOOP_SANDBOX_ALLOW"
_WORDS = ("network", "none")


def secret_folders() -> list[Path]:
    """Where this process is given credentials as files."""
    keys = os.environ.get("MASSLOOP_KEYS")
    return [*([Path(keys)] if keys else []), Path("/var/run/secrets")]


def settle_allowance(*, deployed: bool) -> None:
    """At a server's start. One that other people use allows nothing that it was not told to."""
    if _allowed() is None and deployed:
        os.environ[VARIABLE] = "[]"


def refuse_excess(settings: SandboxSettings) -> None:
    allowed = _allowed()
    if allowed is None:
        return
    if settings.kind == "none" and "none" not in allowed:
        raise _refusal("sandbox.kind: none", "none", "unconfined")
    if settings.network and "network" not in allowed:
        raise _refusal("sandbox.network", "network", "network")
    folders = [Path(name).resolve() for name in allowed if name not in _WORDS]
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


def _allowed() -> list[str] | None:
    text = os.environ.get(VARIABLE)
    if not text:
        return None
    try:
        entries = json.loads(text)
    except ValueError:
        entries = None
    if isinstance(entries, list) and all(
        isinstance(entry, str) and (entry in _WORDS or entry.startswith("/")) for entry in entries
    ):
        return entries
    raise FatalError(
        f'{VARIABLE} must be a JSON list of absolute folders, "network" and "none", such as '
        '["/opt/analysis"] or [].'
    )


def _refusal(asked: str, entry: str, value: str) -> FatalError:
    return FatalError(
        f"this server does not allow {asked}. Take it out of the config, or have {entry} added to "
        f"{VARIABLE} (in the Helm chart, the value sandbox.{value})."
    )
