"""mandate.yaml: the terms that a principal writes. The config gives the rest of a mandate."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from massloop.adapters.keys import parse_public_key, read_public_key
from massloop.domain.contract import Name
from massloop.domain.documents import Document
from massloop.domain.workflow import ToolName
from massloop.errors import InputError
from massloop.governance.mandate import Distrust, Gate, MandateLimits, Standing
from massloop.project.binding import bind
from massloop.project.paths import absolute
from massloop.project.yaml_nodes import read_yaml


class _DistrustedKey(Document):
    key: str
    since: int = Field(ge=1)


class MandateFile(Document):
    """A key is the path of a .pub file, or its `ssh-ed25519 ...` line."""

    approvers: dict[Name, str] = Field(default_factory=dict, max_length=100)
    gate: Gate = "before_trial"
    standing: Standing = Standing()
    limits: MandateLimits = MandateLimits()
    tools: tuple[ToolName, ...] | None = None
    network: bool = False
    principal: str | None = Field(None, min_length=1)
    distrusted: tuple[_DistrustedKey, ...] = Field((), max_length=100)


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
