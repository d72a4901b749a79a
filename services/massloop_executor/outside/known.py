"""The known agents: where each is installed on this machine, and how it is started.

A launcher takes the one that its environment has on the PATH, as in a task's image. Failing that it
takes this machine's, whose folders are lent to it.
"""

import functools
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from massloop.domain.outside_agent import KnownAgent

LAUNCHERS = Path(__file__).with_name("launchers")
_PACKAGES = "/opt/massloop/packages"
_SYSTEM = ("/", "/usr", "/usr/local")
_QUESTION = (
    "import importlib.util as u, json, sys; print(json.dumps([sys.executable, sys.base_prefix, "
    "u.find_spec('minisweagent').origin]))"
)


@dataclass(frozen=True)
class Installation:
    folders: dict[str, Path] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)


def installation(name: KnownAgent) -> Installation:
    """Empty if this machine has none."""
    program = shutil.which("qwen" if name == "qwen-code" else "mini-swe-agent")
    if program is None:
        return Installation()
    return _of_node(Path(program)) if name == "qwen-code" else _of_python(Path(program))


def _of_node(program: Path) -> Installation:
    script, node = program.resolve(), shutil.which("node")
    package = next((up for up in script.parents if up.parent.name == "@qwen-code"), None)
    if not (node and package):
        return Installation()
    runtime = Path(node).resolve()
    entry = f"{_PACKAGES}/{script.relative_to(package)}"
    return _lent(runtime, runtime.parents[1], package, entry)


@functools.cache
def _of_python(program: Path) -> Installation:
    """Asks the interpreter that the program's first line names, or else the one beside it."""
    named = re.match(rb"#!(/\S*/python[\d.]*)\s", program.read_bytes())
    python = os.fsdecode(named[1]) if named else program.resolve().with_name("python3")
    try:
        asked = [str(python), "-E", "-c", _QUESTION]
        answer = subprocess.run(asked, capture_output=True, cwd="/", timeout=60, check=True)
        executable, prefix, module = map(Path, json.loads(answer.stdout))
    except (OSError, subprocess.CalledProcessError, ValueError):
        return Installation()
    return _lent(executable.resolve(), prefix, module.parents[1], _PACKAGES)


def _lent(runtime: Path, prefix: Path, packages: Path, entry: str) -> Installation:
    """The system's own interpreter cannot be laid over an image's, so it goes by its name."""
    variables = {"MASSLOOP_RUNTIME": runtime.name, "MASSLOOP_PACKAGES": entry}
    folders = {_PACKAGES: packages}
    if str(prefix) not in _SYSTEM:
        variables["MASSLOOP_RUNTIME"] = str(runtime)
        folders |= {str(part): part for part in (runtime.parent, prefix / "lib") if part.is_dir()}
    return Installation(folders, variables)
