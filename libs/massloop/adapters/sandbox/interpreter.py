"""The Python that commands get, and the folders that it needs."""

import functools
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from massloop.errors import FatalError

PREFIX_PARTS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include")
"""What software needs of a prefix. The prefix itself may be a project, or somebody's home."""

_QUESTION = "import json, sys; print(json.dumps([sys.executable, sys.prefix, sys.base_prefix]))"


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    """Not resolved, since a virtual environment is known by where its link stands."""
    needs: tuple[Path, ...]


@functools.cache
def find_interpreter(python: str | None) -> Interpreter:
    executable, *prefixes = (
        _ask(python) if python else (sys.executable, sys.prefix, sys.base_prefix)
    )
    # Not sys.path: an editable install puts a project's own folder there.
    needs = [Path(executable)]
    for prefix in map(Path, prefixes):
        needs += [prefix / part for part in PREFIX_PARTS]
        if (prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").exists():
            needs += [prefix / part for part in ("pyvenv.cfg", "share", "ssl", "etc/fonts")]
    return Interpreter(Path(executable), tuple(needs))


def _ask(python: str) -> list[str]:
    fix = "Set it to an interpreter, such as /opt/analysis/bin/python."
    found = shutil.which(os.path.expanduser(python))  # noqa: PTH111
    if not found:
        raise FatalError(f"sandbox.python is {python!r}, which is not a program here. {fix}")
    try:
        answer = subprocess.run(
            [found, "-I", "-c", _QUESTION],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
            check=True,
        )
        executable, prefix, base = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError, TypeError):
        raise FatalError(f"sandbox.python is {python!r}, which is not a Python 3. {fix}") from None
    return [executable, prefix, base]
