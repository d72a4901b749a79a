"""The client's method for the HTML report."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from massloop.client.arguments import AnyPath
from massloop.client.session import Session
from massloop.errors import InputError, MassloopError


class Reporting(Session):
    def report(self, run: str, *, to: AnyPath, trust: AnyPath | Sequence[AnyPath] = ()) -> Path:
        """Write a run as one self-contained HTML file. `trust` are principals' .pub files."""
        keys = [trust] if isinstance(trust, str | os.PathLike) else trust
        flags = [f"--to={os.fspath(to)}", *(f"--trust={os.fspath(key)}" for key in keys)]
        place = {"MASSLOOP_HOME": str(self._home.path), "MASSLOOP_SERVER": self._server or ""}
        # The console's package draws it, and the library imports no service.
        done = subprocess.run(
            [sys.executable, "-P", "-m", "massloop_cli", "report", *flags, "--", run],
            env={**os.environ, **place},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            kind = InputError if done.returncode == InputError.exit_status else MassloopError
            raise kind(done.stderr.strip().removeprefix("massloop: "))
        return Path(to)
