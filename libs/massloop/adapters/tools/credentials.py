"""The variables that a tool's process gets, and keeping their values out of what it says."""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from dotenv import dotenv_values

from massloop.domain.tools import SECRET_NAME, VARIABLE, ToolSettings, passwords_in
from massloop.errors import FatalError

ENV_FILE = ".env"
_BASICS = (
    *("PATH", "HOME", "LANG", "TZ", "TMPDIR", "LD_LIBRARY_PATH", "PYTHONPATH"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
)
_SHORTEST, _SHORTEST_UNNAMED = 6, 16
"""Blanking out shorter values, such as `true` or a region, would garble results."""


def variables_for(entry: ToolSettings, *, inherit: bool) -> tuple[dict[str, str], list[str]]:
    """Its variables, and every spelling of the values that are secret, longest first."""
    saved = _saved(Path(entry.folder) / ENV_FILE)
    known = saved | {k: v for k, v in os.environ.items() if not k.startswith("MASSLOOP_")}
    placed = VARIABLE.findall(entry.mcp.to_json()) if entry.mcp else []
    named = [*(entry.env or ()), *placed]
    if missing := [name for name in named if not known.get(name)]:
        raise FatalError(
            f"the tool `{entry.origin}` needs the variable {missing[0]}. Set it where the "
            f"executors run, or in {Path(entry.folder) / ENV_FILE}"
        )
    unasked = () if entry.env is not None else known if inherit else saved
    given = {name: known[name] for name in (*_BASICS, *named, *unasked) if name in known}
    # So that `python` is this one, as it is in the sandbox.
    given["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{given.get('PATH', os.defpath)}"
    secrets = [
        value
        for name, value in (*saved.items(), *known.items())
        if name in placed
        or SECRET_NAME.search(name)
        or ((name in saved or name in named) and len(value) >= _SHORTEST_UNNAMED)
    ]
    secrets += [password for value in known.values() for password in passwords_in(value)]
    return given, _spellings(secrets)


def _saved(path: Path) -> dict[str, str]:
    try:
        values = dotenv_values(path, encoding="utf-8-sig") if path.is_file() else {}
    except (OSError, ValueError):
        raise FatalError(f"{path} cannot be read; save it as UTF-8 text") from None
    return {name: value for name, value in values.items() if value}


def _spellings(secrets: Iterable[str]) -> list[str]:
    found = {
        spelling
        for secret in map(str.strip, secrets)
        if len(secret) >= _SHORTEST
        for spelling in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(secret, ""))
    }
    return sorted(found, key=len, reverse=True)
