"""mandate.yaml: the terms that a principal writes. The config gives the rest of a mandate."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from massloop.adapters.keys import parse_public_key, read_public_key
from massloop.domain.contract import Name, ToolName
from massloop.domain.documents import Document
from massloop.domain.network import Network
from massloop.errors import InputError
from massloop.governance.mandate import Distrust, Gate, MandateLimits, Standing
from massloop.project.binding import bind
from massloop.project.nodes import read_yaml
from massloop.project.paths import absolute


class _DistrustedKey(Document):
    key: str
    """A key that has leaked."""
    since: int = Field(ge=1)
    """The audit reports what it signed from this event on."""


class MandateFile(Document):
    """A `mandate.yaml` beside the config holds the terms that its principal signs.

    A key is the path of a .pub file, or its `ssh-ed25519 ...` line.
    """

    approvers: dict[Name, str] = Field(default_factory=dict, max_length=100)
    """Names, each with a key that no service has had. By default the principal approves."""
    gate: Gate = "before_trial"
    """When a change needs consent. With before_adoption it is tried first, and only a winner needs
    it."""
    standing: Standing = Standing()
    limits: MandateLimits = MandateLimits()
    """Where `agents` and `generations` are left out, they are the config's; null is no limit."""
    tools: tuple[ToolName, ...] | None = None
    """The tools that runs may use. By default the config's."""
    side_effects: tuple[ToolName, ...] = ()
    """Those of the config's own tools that may change the outside world."""
    network: Network = False
    """The hosts that a run's `sandbox.network` may list. true allows any, and going without a
    sandbox."""
    labels: bool | None = None
    """Whether the loop may learn from the training tasks' answers, tests and scores. By default,
    whether the config's `signal` is auto when the mandate is granted."""
    principal: str | None = Field(None, min_length=1)
    """In an amendment, hands the mandate to another key."""
    distrusted: tuple[_DistrustedKey, ...] = Field((), max_length=100)
    """Keys whose signatures no longer count."""


@dataclass(frozen=True)
class Terms:
    """A mandate file, with its keys read."""

    file: MandateFile
    approvers: dict[str, str]
    principal: str | None
    distrusted: tuple[Distrust, ...]
    key_files: tuple[Path, ...]


def read_terms(path: Path) -> Terms:
    node = read_yaml(path)
    if (given := node.get("approvers")) and isinstance(given.value, list | str):
        raise InputError(
            f"{given.place}: approvers must give each key a name. Below it, indented with spaces, "
            "write lines such as `reviewer: keys/reviewer.pub`"
        )
    # With its lines commented out it reads as no tools, and would allow all of the config's.
    if (given := node.get("tools")) and given.value is None:
        raise InputError(
            f"{given.place}: tools has no value; write [] for none, or remove it for the config's"
        )
    file = bind(node, MandateFile)
    key_files = []

    def key(text: str) -> str:
        if text.startswith("ssh-") and " " in text:
            return parse_public_key(text, f"{path}: {text[:40]!r}")
        key_files.append(absolute(text, path.parent))
        return read_public_key(key_files[-1])

    return Terms(
        file=file,
        approvers={name: key(text) for name, text in file.approvers.items()},
        principal=key(file.principal) if file.principal else None,
        distrusted=tuple(Distrust(key=key(one.key), since=one.since) for one in file.distrusted),
        key_files=tuple(key_files),
    )
