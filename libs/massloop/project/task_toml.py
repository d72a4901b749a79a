"""task.toml: Harbor's keys that bear on a run, and ours under [metadata.massloop]."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from massloop.domain.contract import WorkspacePath
from massloop.domain.documents import Document
from massloop.domain.environment import EnvironmentSpec, TaskServer, Verifier
from massloop.domain.scorers.registry import Match
from massloop.domain.task import Split
from massloop.errors import InputError
from massloop.project.binding import bind
from massloop.project.nodes import MAX_DEPTH, Node, node_of
from massloop.project.sources import checked_text
from massloop.project.text import nearest, no_break_space, quoted, read_text

D = TypeVar("D", bound=Document)
IMAGE, USER = r"^(\w[\w./:@-]*)?$", r"^[\w.:-]+$"

# Harbor ignores keys that it does not know, and adds keys often. So only these, and slips for
# the ones that are read here, are refused.
_UNSUPPORTED = {
    "steps": "several steps",
    "environment.gpus": "a GPU",
    "environment.tpu": "a TPU",
    "environment.healthcheck": "a running service",
    "environment.skills_dir": "skills from its image",
    "verifier.collect": "a running service",
    "verifier.environment.docker_image": "a second image for its tests",
}
_TABLES = ("metadata", "agent", "verifier", "environment")
_LINE = re.compile(r"""\s*(?:\[+([\w.\s"'-]+)\]|([\w.\s"'-]+)=)""")


@dataclass(frozen=True)
class TaskToml:
    split: Split = "train"
    protected: Mapping[str, str] = field(default_factory=dict)
    """Each path, and the place where it is written."""
    answer: str | None = None
    match: Match = "auto"
    agent_seconds: float | None = None
    verifier_seconds: float | None = None
    environment: EnvironmentSpec = field(default_factory=EnvironmentSpec)
    verifier: Verifier = field(default_factory=Verifier)


class _Ours(Document):
    split: Split = "train"
    protected: tuple[WorkspacePath, ...] = ()
    answer: str | None = None
    match: Match = "auto"


_NetworkMode = Literal["no-network", "public", "allowlist"]


class _Phase(Document):
    timeout_sec: float | None = Field(None, gt=0)
    user: str | None = Field(None, pattern=USER)
    env: dict[str, str] = Field(default_factory=dict)
    network_mode: _NetworkMode | None = None


class _Server(Document):
    name: str = Field(min_length=1)
    transport: Literal["stdio", "sse", "streamable-http", "http"] = "sse"
    url: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    headers: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_reachable(self) -> Self:
        if self.transport == "stdio":
            if not self.command:
                raise ValueError("a stdio server needs a `command`")
        elif not self.url:
            raise ValueError('it needs a `url`, or `transport = "stdio"` and a `command`')
        elif (url := urlsplit(self.url)).scheme != "http" or not url.hostname or url.port == 0:
            raise ValueError(
                "a task's own server has an http:// url. Name any other under `tools` in the config"
            )
        if any("${" in value for value in self.headers.values()):
            raise ValueError("variables are not filled in for `headers`")
        return self

    def server(self) -> TaskServer:
        if self.transport == "stdio":
            return TaskServer(name=self.name, command=(self.command, *self.args))
        sse = self.transport == "sse"
        return TaskServer(name=self.name, url=self.url, sse=sse, headers=self.headers)


class _Environment(Document):
    docker_image: str | None = Field(None, pattern=IMAGE)
    build_timeout_sec: float = Field(600, gt=0)
    workdir: str | None = Field(None, pattern="^/")
    env: dict[str, str] = Field(default_factory=dict)
    cpus: float | None = Field(None, gt=0)
    memory_mb: int | None = Field(None, ge=16)
    memory: str | None = Field(None, pattern=r"(?i)^\s*\d+(\.\d+)?\s*[MG]\s*$")
    allow_internet: bool = True
    mcp_servers: tuple[_Server, ...] = Field((), max_length=20)
    network_mode: _NetworkMode | None = None

    def is_offline(self, phase: _Phase) -> bool:
        mode = phase.network_mode or self.network_mode
        return mode == "no-network" if mode else not self.allow_internet

    def megabytes(self) -> int | None:
        if self.memory_mb or not self.memory:
            return self.memory_mb
        size = self.memory.strip().upper()
        return max(16, int(float(size[:-1]) * (1_024 if size[-1] == "G" else 1)))


def read_task_toml(path: Path) -> TaskToml:
    root = _parse(path)
    for key, need in _UNSUPPORTED.items():
        if (node := _at(root, key)) and node.value not in ("", "0", [], {}):
            raise _unsupported(node, path, need)
    if (system := _at(root, "environment.os")) and str(system.value).lower() != "linux":
        raise _unsupported(system, path, "a system other than Linux")
    if (mode := _at(root, "verifier.environment_mode")) and mode.value == "separate":
        raise _unsupported(mode, path, _UNSUPPORTED["verifier.environment.docker_image"])
    _refuse_slips(root)
    table = _at(root, "metadata.massloop") or Node({}, str(path))
    ours = bind(table, _Ours)
    answer, protected = table.get("answer") or table, table.get("protected") or table
    agent, verifier = _table(root, "agent", _Phase), _table(root, "verifier", _Phase)
    given = _table(root, "environment", _Environment)
    return TaskToml(
        split=ours.split,
        protected=dict.fromkeys(ours.protected, protected.place),
        answer=None if ours.answer is None else checked_text(ours.answer, "answer", answer.place),
        match=ours.match,
        agent_seconds=agent.timeout_sec,
        verifier_seconds=verifier.timeout_sec,
        environment=EnvironmentSpec(
            image=given.docker_image or None,
            build_seconds=given.build_timeout_sec,
            workdir=given.workdir,
            user=agent.user,
            variables=given.env,
            memory_mb=given.megabytes(),
            cpus=given.cpus,
            offline=given.is_offline(agent),
            # As in Harbor, the last of a name stands.
            mcp_servers=tuple({one.name: one.server() for one in given.mcp_servers}.values()),
        ),
        verifier=Verifier(
            variables=verifier.env, user=verifier.user, offline=given.is_offline(verifier)
        ),
    )


def _unsupported(node: Node, path: Path, need: str) -> InputError:
    return InputError(
        f"{node.place}: task {path.parent.name} needs {need}, which massloop does not provide; "
        "leave the task out, or remove the key"
    )


def _parse(path: Path) -> Node:
    text = read_text(path)
    try:
        # Floats stay text, so that the answer 1.10 keeps its zero.
        return _located(tomllib.loads(text, parse_float=str), (), str(path), _places(text, path))
    except RecursionError:
        raise InputError(f"{path}: the TOML nests over {MAX_DEPTH} deep; flatten it") from None
    except ValueError as error:
        at = re.search(r" \(at line (\d+), column \d+\)", str(error))
        cause = str(error).replace(at[0], "") if at else error
        line = int(at[1]) if at else text.rstrip().count("\n") + 1
        fix = no_break_space(text, line) or 'Write each key once, and text in quotes, as in "007".'
        raise InputError(f"{path}:{line}: not valid TOML: {cause}. {fix}") from None


def _places(text: str, path: Path) -> dict[tuple[str, ...], str]:
    """Where each table and key is written. `tomllib` keeps no lines, and this is for messages."""
    places: dict[tuple[str, ...], str] = {}
    table: tuple[str, ...] = ()
    for number, line in enumerate(text.split("\n"), 1):
        if match := _LINE.match(line[:200]):
            parts = tuple(part.strip(" \t\"'") for part in (match[1] or match[2]).split("."))
            table = parts if match[1] else table
            whole = parts if match[1] else table + parts
            for length in range(1, len(whole) + 1):
                places.setdefault(whole[:length], f"{path}:{number}")
    return places


def _located(
    data: object, path: tuple[str, ...], place: str, places: Mapping[tuple[str, ...], str]
) -> Node:
    if len(path) >= MAX_DEPTH:
        raise RecursionError
    place = places.get(path, place)
    if isinstance(data, dict):
        return Node({k: _located(v, (*path, k), place, places) for k, v in data.items()}, place)
    if isinstance(data, list):
        return Node([_located(item, (*path, ""), place, places) for item in data], place)
    return node_of(data, place)


def _at(node: Node, dotted: str) -> Node | None:
    first, _, rest = dotted.partition(".")
    child = node.get(first)
    return _at(child, rest) if child and rest else child


def _table(root: Node, name: str, kind: type[D]) -> D:
    """The keys of it that `kind` has."""
    table = root.get(name) or Node({}, root.place)
    known = {key: node for key in kind.model_fields if (node := table.get(key))}
    return bind(Node(known, table.place), kind)


def _keys(root: Node) -> Iterator[tuple[str, str, Node]]:
    for name, table in (("", root), *((name, root.get(name)) for name in _TABLES)):
        if table and not isinstance(table.value, dict):
            raise InputError(f"{table.place}: {name} must be a table, headed [{name}]")
        if table and isinstance(table.value, dict):
            yield from ((name, key, node) for key, node in table.value.items())


def _refuse_slips(root: Node) -> None:
    for table, key, node in _keys(root):
        meant = None
        if nearest(key, ["massloop", "metadata.massloop"], 0.8):
            meant = None if (table, key) == ("metadata", "massloop") else "[metadata.massloop]"
        elif key.lower() in _Ours.model_fields:
            # Harbor's [metadata] is free-form. Our table beside such a key shows it is not ours.
            if table != "metadata" or not _at(root, "metadata.massloop"):
                meant = f"{key.lower()} under [metadata.massloop]"
        elif not table and key not in _TABLES and (close := nearest(key, _TABLES, 0.8)):
            meant = f"[{close}]"
        elif table in ("", "agent", "verifier") and nearest(key, ["timeout_sec"], 0.75):
            harbors = table and key.endswith("timeout_sec")
            meant = None if harbors else f"timeout_sec under [{table or 'agent'}]"
        if meant:
            raise InputError(f"{node.place}: {quoted(key)} would be ignored. Did you mean {meant}?")
