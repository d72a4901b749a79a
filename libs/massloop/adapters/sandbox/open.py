"""The environment that the settings ask for."""

import asyncio
import tempfile
from collections.abc import Sequence
from pathlib import Path

from massloop.adapters.sandbox.allowance import secret_folders
from massloop.adapters.sandbox.host import HostSandbox
from massloop.adapters.sandbox.port import Command, Sandbox
from massloop.domain.settings import SandboxSettings
from massloop.errors import FatalError, InputError


def open_sandbox(settings: SandboxSettings, hidden: Sequence[Path] = ()) -> Sandbox:
    """Touches nothing until the first command.

    Commands cannot read this process's keys, nor the `hidden` folders, but for their own
    workspace, tests and rewards.
    """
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
