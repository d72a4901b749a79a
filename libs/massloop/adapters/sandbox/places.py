"""A command's folders, and the environment that tells it of them."""

import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from massloop.adapters.sandbox.interpreter import Interpreter
from massloop.adapters.sandbox.port import Command

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"


@dataclass(frozen=True)
class Places:
    """Either where they are on the host, or where the command finds them."""

    workspace: Path
    temporary: Path
    shared_memory: Path
    kit: Path
    """The script, its input and variables, and `python` if the interpreter goes by another name."""
    tests: Path | None
    rewards: Path | None

    def prepare(self, command: Command, python: Interpreter) -> None:
        for folder in (self.temporary, self.shared_memory, self.kit / "bin"):
            folder.mkdir(parents=True)
        # An earlier command may have locked it, which must not look like a broken sandbox.
        self.workspace.chmod(self.workspace.stat().st_mode | 0o700)
        # A file, since an argument cannot be long or hold a NUL.
        (self.kit / "command").write_bytes(command.script.encode(errors="replace"))
        (self.kit / "stdin").write_bytes(command.stdin.encode(errors="replace"))
        for name in ("python", "python3"):
            if python.executable.with_name(name).resolve() != python.executable.resolve():
                alias = self.kit / "bin" / name
                alias.write_text(f'#!/bin/sh\nexec {shlex.quote(str(python.executable))} "$@"\n')
                alias.chmod(0o755)

    def export(self, variables: Mapping[str, str]) -> None:
        """In a file that is read inside, so that none acts on the programs that confine it."""
        lines = [
            f"export {name}={shlex.quote(value)}\n".replace("\0", "")
            for name, value in variables.items()
            if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)  # A shell can hold no other.
        ]
        (self.kit / "variables").write_bytes("".join(lines).encode(errors="replace"))

    def argv(self) -> list[str]:
        shell = shutil.which("bash", path=_SYSTEM_PATH) or "/bin/sh"
        announce = r'printf "\001" >&2; . "$1/variables"; exec "$0" "$1/command"'  # See STARTED.
        return ["/bin/sh", "-c", announce, shell, str(self.kit)]

    def environment(self, python: Interpreter) -> dict[str, str]:
        named = {"TESTS_DIR": self.tests, "REWARD_DIR": self.rewards}
        return {
            "PATH": f"{self.kit / 'bin'}:{python.executable.parent}:{_SYSTEM_PATH}",
            "HOME": str(self.temporary),
            "TMPDIR": str(self.temporary),
            "LANG": "C.UTF-8",
            # Caches would be snapshotted, judged, and count as changes to a protected folder.
            "PYTHONDONTWRITEBYTECODE": "1",
            # Or a command that is killed would lose what it had printed.
            "PYTHONUNBUFFERED": "1",
            # Landlock shows that /etc/gitconfig exists, and git stops if it cannot read it.
            "GIT_CONFIG_NOSYSTEM": "1",
            **{name: str(folder) for name, folder in named.items() if folder},
        }


def corrected(
    variables: Mapping[str, str], folders: Mapping[str, Path], moved: Mapping[int, int]
) -> dict[str, str]:
    """With the folders and ports that could not be put where they were asked for."""

    def correct(value: str) -> str:
        for name, folder in folders.items():
            if f"{value}/".startswith(f"{name}/"):
                return f"{folder}{value.removeprefix(name)}"
        address = r"(?<=127\.0\.0\.1:)[0-9]{1,5}\b"
        return re.sub(address, lambda port: str(moved.get(int(port[0]), port[0])), value)

    return {name: correct(value) for name, value in variables.items()}
