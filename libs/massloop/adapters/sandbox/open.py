"""The environment that the settings ask for."""

import asyncio
import tempfile
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.sandbox.allowance import secret_folders
from massloop.adapters.sandbox.host import HostSandbox
from massloop.adapters.sandbox.listed_hosts import ListedEnvironment, ListedSandbox, closed
from massloop.adapters.sandbox.port import Command, Environment, Sandbox
from massloop.domain.environment import EnvironmentSpec
from massloop.domain.settings import SandboxSettings
from massloop.errors import FatalError, InputError


def environment_for(settings: SandboxSettings, hidden: Sequence[Path] = ()) -> Environment:
    """Where tasks' commands run. `hidden` is as for `open_sandbox`."""
    if isinstance(settings.network, tuple):
        return ListedEnvironment(settings, environment_for(closed(settings), hidden))
    return _ByTask(settings, tuple(hidden))


@dataclass(frozen=True)
class _ByTask:
    settings: SandboxSettings
    hidden: tuple[Path, ...]

    def open(
        self, spec: EnvironmentSpec, store: ArtifactStore
    ) -> AbstractAsyncContextManager[Sandbox]:
        if self.settings.kind in ("container", "pod"):
            raise FatalError(f"sandbox.kind: {self.settings.kind} is not available")
        return open_sandbox(self.settings, self.hidden).open(spec, store)


def open_sandbox(
    settings: SandboxSettings, hidden: Sequence[Path] = ()
) -> HostSandbox | ListedSandbox:
    """This machine's programs, as for a score function. Touches nothing until the first command.

    Commands cannot read this process's keys, nor the `hidden` folders, but for their own
    workspace, tests and rewards.
    """
    if isinstance(settings.network, tuple):
        return ListedSandbox(settings, open_sandbox(closed(settings), hidden))
    if settings.kind in ("container", "pod"):
        settings = settings.model_copy(update={"kind": "auto"})
    return HostSandbox(settings, (*hidden, *secret_folders()))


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
