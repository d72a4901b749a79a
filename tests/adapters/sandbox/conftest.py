import asyncio

import pytest

from massloop.adapters.sandbox.open import open_sandbox
from massloop.adapters.sandbox.port import Command
from massloop.domain.settings import SandboxSettings

CONFINED = [pytest.param(kind, marks=pytest.mark.sandbox) for kind in ("bubblewrap", "landlock")]


class Shell:
    """Runs scripts in one workspace. Keywords are settings, or fields of the command."""

    def __init__(self, kind, workspace):
        self.kind, self.workspace = kind, workspace
        workspace.mkdir(parents=True)

    def start(self, script, hidden=(), seconds=120, **fields):
        named = {key: fields.pop(key) for key in fields.keys() & Command.__annotations__.keys()}
        sandbox = open_sandbox(SandboxSettings(**{"kind": self.kind, **fields}), hidden)
        return sandbox.run(Command(script, self.workspace, seconds, **named))

    def __call__(self, script, **fields):
        return asyncio.run(self.start(script, **fields))

    def python(self, code, **fields):
        return self(f"python - <<'END'\n{code}\nEND", **fields)

    def allowed(self, attempts, **fields):
        """Those of the one-line scripts that succeed."""
        lines = [f"({line}) >/dev/null 2>&1 && echo {i}" for i, line in enumerate(attempts)]
        ended = self("\n".join([*lines, "exit 42"]), **fields)
        assert ended.status == 42, ended
        return [attempts[int(i)] for i in ended.output.split()]


@pytest.fixture
def shell(tmp_path):
    return lambda kind: Shell(kind, tmp_path / "project" / "home" / "work" / "space")


@pytest.fixture(params=CONFINED)
def confined(request, shell):
    return shell(request.param)


@pytest.fixture(params=[*CONFINED, "none"])
def run(request, shell):
    return shell(request.param)
