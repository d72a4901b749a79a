"""A task's environment variables, of which the host gives only those that the user has listed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from massloop.adapters.sandbox.port import Command, Exit, Sandbox
from massloop.domain.environment import host_variable
from massloop.domain.settings import SandboxSettings
from massloop.errors import FatalError

_SHORTEST_SECRET = 8


def resolved(variables: Mapping[str, str], settings: SandboxSettings) -> dict[str, str]:
    values = dict(variables)
    for key, value in variables.items():
        if not (asked := host_variable(value)):
            continue
        name, default = asked
        found = os.environ.get(name, default) if name in settings.variables else default
        if found is None:
            raise FatalError(
                f"a task needs the variable {name}. Set it where executors and the authority run, "
                "and list it in sandbox.variables"
            )
        values[key] = found
    return values


def blanked(text: str, settings: SandboxSettings) -> str:
    for name in settings.variables:
        if len(value := os.environ.get(name, "")) >= _SHORTEST_SECRET:
            text = text.replace(value, f"${name}")
    return text


@dataclass(frozen=True)
class WithVariables:
    """Gives them to each command. What it prints of the host's values is blanked."""

    inner: Sandbox
    variables: Mapping[str, str]
    settings: SandboxSettings

    async def run(self, command: Command) -> Exit:
        environment = {**self.variables, **command.environment}
        ended = await self.inner.run(replace(command, environment=environment))
        output, stdout = (blanked(text, self.settings) for text in (ended.output, ended.stdout))
        return replace(ended, output=output, stdout=stdout)

    async def load(self, workspace: Path, saved: str | None) -> str | None:
        return await self.inner.load(workspace, saved)

    async def save(self, workspace: Path) -> str | None:
        return await self.inner.save(workspace)
