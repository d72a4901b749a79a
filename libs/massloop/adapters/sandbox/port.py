"""What the executor and the authority ask of a sandbox."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol


@dataclass(frozen=True)
class Command:
    script: str
    """Run by the shell, in the workspace."""
    workspace: Path
    timeout_seconds: float
    read_only: tuple[str, ...] = ()
    """Paths in the workspace to protect, where the sandbox can."""
    tests: Path | None = None
    """A folder to read at $TESTS_DIR."""
    rewards: Path | None = None
    """A folder to write at $REWARD_DIR."""


@dataclass(frozen=True)
class Exit:
    status: int
    """Never 0 when a limit was hit."""
    output: str
    """Standard output and error together."""
    limit: Literal["time", "memory", "processes", "output", "workspace"] | None = None
    """The limit that ended the command."""


class Sandbox(Protocol):
    async def run(self, command: Command) -> Exit:
        """When this returns or is cancelled, no process of the command is left.

        Raises FatalError if this machine has no sandbox and the settings do not waive it.
        """
