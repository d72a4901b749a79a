"""The forms in which the client's methods take paths and settings."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import JsonValue

from massloop.adapters.home import Home
from massloop.adapters.keys import read_public_keys

AnyPath = str | os.PathLike[str]
Overrides = Mapping[str, JsonValue] | Sequence[str]
"""Config keys to override: {"search.iterations": 5}, or ["search.iterations=5"]."""
Trust = AnyPath | Sequence[AnyPath]
"""Files of principals' public keys, one a line."""


def listed(overrides: Overrides) -> list[str]:
    if isinstance(overrides, Mapping):
        return [f"{key}={json.dumps(value)}" for key, value in overrides.items()]
    return [overrides] if isinstance(overrides, str) else list(overrides)


def paths(trust: Trust) -> list[Path]:
    return [Path(trust)] if isinstance(trust, str | os.PathLike) else list(map(Path, trust))


def trusted_keys(trust: Trust) -> list[str]:
    return [key for path in paths(trust) for key in read_public_keys(path)]


def optional_path(path: AnyPath | None) -> Path | None:
    return Path(path) if path else None


def located(home: AnyPath | None, server: str | None) -> tuple[Home, str | None]:
    """What is not given comes from the environment."""
    return Home.at(optional_path(home)), server or os.environ.get("MASSLOOP_SERVER")
