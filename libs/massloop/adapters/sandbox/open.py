"""The sandbox that the settings ask for, from what this machine offers."""

import asyncio
import functools
import os
import sys
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from massloop.adapters.sandbox.allowance import refuse_excess, secret_folders
from massloop.adapters.sandbox.bubblewrap import OWN_PROCESSES, find_bubblewrap
from massloop.adapters.sandbox.interpreter import find_interpreter
from massloop.adapters.sandbox.launch import launch, uninterrupted
from massloop.adapters.sandbox.places import Places
from massloop.adapters.sandbox.port import Command, Exit, Sandbox
from massloop.adapters.sandbox.supervisor import kernel, landlock
from massloop.adapters.sandbox.supervisor.main import remove
from massloop.adapters.sandbox.supervisor.plan import STARTED, Plan
from massloop.adapters.sandbox.view import View, build_view
from massloop.domain.settings import SandboxSettings
from massloop.errors import FatalError, InputError

_NEEDS = {
    "bubblewrap": "install bubblewrap (apt-get install bubblewrap) and allow user namespaces",
    "landlock": "use Linux 6.2 or later with Landlock enabled",
}


def open_sandbox(settings: SandboxSettings, hidden: Sequence[Path] = ()) -> Sandbox:
    """Touches nothing until the first command.

    Commands cannot read this process's keys, nor the `hidden` folders, but for their own
    workspace, tests and rewards.
    """
    return _Supervised(settings, (*hidden, *secret_folders()))


def try_sandbox(settings: SandboxSettings) -> None:
    """Run a command that does nothing. Raises InputError for what would stop every command."""
    with tempfile.TemporaryDirectory() as workspace:
        command = Command("true", Path(workspace), settings.timeout_seconds)
        try:
            ended = asyncio.run(open_sandbox(settings).run(command))
        except FatalError as error:
            raise InputError(str(error)) from None
    if ended.status:
        cause = f"it met the {ended.limit} limit" if ended.limit else ended.output.strip()
        raise InputError(f"the sandbox cannot run `true`: {cause}. Check the `sandbox` settings.")


def sandbox_kind(settings: SandboxSettings) -> str | None:
    """What commands would run under: bubblewrap, landlock or none. None if they cannot run."""
    if settings.kind == "none":
        return "none"
    if sys.platform != "linux" or os.uname().machine not in kernel.ARCHITECTURES:
        return None
    if settings.kind != "landlock" and find_bubblewrap():
        return "bubblewrap"
    if settings.kind != "bubblewrap" and _landlock_abi() >= landlock.OLDEST_ABI:
        return "landlock"
    return None


@functools.cache
def _landlock_abi() -> int:
    return landlock.abi()


@dataclass(frozen=True)
class _Supervised:
    settings: SandboxSettings
    hidden: tuple[Path, ...]

    async def run(self, command: Command) -> Exit:
        private = Path(tempfile.gettempdir(), f"massloop-{uuid.uuid4().hex[:12]}")
        held: list[int] = []
        loop = asyncio.get_running_loop()
        try:
            planning = loop.run_in_executor(None, self._plan, command, private, held)
            return await launch(await uninterrupted(planning), held)
        except OSError as error:
            raise FatalError(
                f"the sandbox could not be set up: {error}. Check that the workspace and "
                f"{private.parent} can be written, and that their disks have space."
            ) from error
        finally:
            for descriptor in held:
                os.close(descriptor)
            remove(private)  # Left only if no command started, and then it is small.

    def _plan(self, command: Command, private: Path, held: list[int]) -> Plan:
        settings = self.settings
        refuse_excess(settings)
        kind = sandbox_kind(settings)
        if kind is None:
            needs = _NEEDS.get(settings.kind) or ", or ".join(_NEEDS.values())
            raise FatalError(
                "a command must run, but this machine has no sandbox "
                f"(sandbox.kind is {settings.kind}). On x86-64 or ARM64 Linux, {needs}. To run "
                "what a model wrote unconfined instead, set `sandbox.kind: none`."
            )
        python = find_interpreter(settings.python)
        private.mkdir(mode=0o700)
        private = private.resolve()
        host = inside = Places(
            workspace=command.workspace.resolve(strict=True),
            temporary=private / "tmp",
            shared_memory=private / "shm",
            kit=private / "kit",
            tests=command.tests and command.tests.resolve(strict=True),
            rewards=command.rewards and command.rewards.resolve(strict=True),
        )
        host.prepare(command.script, python)
        view = View() if kind == "none" else build_view(settings, python, self._hidden_from(host))
        wrapper = []
        if kind == "bubblewrap" and (bubblewrap := find_bubblewrap()):
            wrapper = bubblewrap.argv(host, view, settings.network, command.read_only, held)
            inside = bubblewrap.inside(host)
        writable = (host.workspace, host.temporary, host.shared_memory, host.rewards)
        return Plan(
            argv=wrapper + inside.argv(),
            environment=inside.environment(python),
            workspace=str(host.workspace),
            private=str(private),
            writable=[str(path) for path in writable if path],
            seconds=command.timeout_seconds,
            memory_bytes=settings.memory_mb << 20,
            processes=settings.processes + (OWN_PROCESSES if wrapper else 0),
            output_bytes=(settings.output_kb << 10) + len(STARTED),
            disk_bytes=settings.workspace_mb << 20,
            network=settings.network,
            landlock_abi=_landlock_abi() if kind == "landlock" else 0,
            readable=[str(path) for path in (*view.paths, host.kit, host.tests) if path],
        )

    def _hidden_from(self, host: Places) -> list[Path]:
        hidden = [folder.resolve() for folder in self.hidden]
        for own in filter(None, (host.workspace, host.tests, host.rewards)):
            if secret := next((folder for folder in hidden if folder.is_relative_to(own)), None):
                raise FatalError(
                    f"commands must not read {secret}, but it is in their folder {own}. "
                    "Move one of the two."
                )
        return hidden
