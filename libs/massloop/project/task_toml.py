"""task.toml: Harbor's keys that bear on a run, and ours under [metadata.massloop]."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from massloop.domain.contract import WorkspacePath
from massloop.domain.documents import Document
from massloop.domain.scorers.registry import Match
from massloop.domain.task import Split
from massloop.errors import InputError
from massloop.project.binding import bind
from massloop.project.nodes import MAX_DEPTH, Node, node_of
from massloop.project.sources import checked_text
from massloop.project.text import nearest, no_break_space, quoted, read_text

# Harbor ignores keys that it does not know, and adds keys often. So only these, and slips for
# the ones that are read here, are refused.
_UNSUPPORTED = {
    "steps": "several steps",
    "environment.gpus": "a GPU",
    "environment.tpu": "a TPU",
    "environment.mcp_servers": "MCP servers",
    "environment.healthcheck": "a running service",
    "environment.skills_dir": "skills from its image",
    "environment.env": "environment variables",
    "verifier.env": "environment variables",
    "verifier.collect": "a running service",
    "verifier.environment.docker_image": "its own image",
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
    image: Node | None = None
    workdir: Node | None = None


class _Ours(Document):
    split: Split = "train"
    protected: tuple[WorkspacePath, ...] = ()
    answer: str | None = None
    match: Match = "auto"


class _Phase(Document):
    timeout_sec: float | None = Field(None, gt=0)


def read_task_toml(path: Path) -> TaskToml:
    root = _parse(path)
    for key, need in _UNSUPPORTED.items():
        if (node := _at(root, key)) and node.value not in ("", "0", [], {}):
            raise _unsupported(node, path, need)
    if (system := _at(root, "environment.os")) and str(system.value).lower() != "linux":
        raise _unsupported(system, path, "a system other than Linux")
    _refuse_slips(root)
    table = _at(root, "metadata.massloop") or Node({}, str(path))
    ours = bind(table, _Ours)
    answer, protected = table.get("answer") or table, table.get("protected") or table
    return TaskToml(
        split=ours.split,
        protected=dict.fromkeys(ours.protected, protected.place),
        answer=None if ours.answer is None else checked_text(ours.answer, "answer", answer.place),
        match=ours.match,
        agent_seconds=_seconds(root, "agent"),
        verifier_seconds=_seconds(root, "verifier"),
        image=_at(root, "environment.docker_image"),
        workdir=_at(root, "environment.workdir"),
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


def _seconds(root: Node, phase: str) -> float | None:
    node = _at(root, f"{phase}.timeout_sec")
    return bind(Node({"timeout_sec": node}, node.place), _Phase).timeout_sec if node else None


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
