"""What the harness knows of two episodes, with nothing that says where either came from."""

import difflib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from pydantic import JsonValue

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import Entry, Tree, first_tree
from massloop.domain.records import CheckResult, Episode
from massloop.domain.task import ANSWER_FILE, Task
from massloop.domain.text_prompts import shared_prompt

READ_BYTES = 24_000
DIFF_BYTES = 100_000
MAX_READS = 200
_PROSE_AND_CODE = {".md", ".txt", ".rst", ".tex", ".py", ".r", ".jl", ".sh", ".sql", ".toml"}
_CLUTTER = {"__pycache__", "node_modules", "site-packages", "venv"}


@dataclass(frozen=True)
class File:
    entry: Entry
    origin: str
    """One of input, changed input, or empty for a new file."""
    deliverable: bool = False
    body: bytes | None = None
    """Its first bytes, or its difference from the input. None if it was not read."""
    is_diff: bool = False

    @property
    def binary(self) -> bool:
        return self.body is not None and b"\0" in self.body


@dataclass(frozen=True)
class Gate:
    agent: str
    checks: tuple[CheckResult, ...]


@dataclass(frozen=True)
class Side:
    outcome: str
    answer: JsonValue
    checks: tuple[CheckResult, ...]
    gates: tuple[Gate, ...]
    changed: tuple[str, ...]
    deleted: tuple[str, ...]
    files: tuple[File, ...]
    """Those that the other side lacks or has differently, the most informative first."""


@dataclass(frozen=True)
class Evidence:
    instruction: str
    a: Side
    b: Side
    shared: tuple[File, ...]
    """Files that are the same on both sides."""
    input: str | None = None
    """A text task's. Each side's answer is then its reply."""

    def swapped(self) -> "Evidence":
        return replace(self, a=self.b, b=self.a)


def gather(store: ArtifactStore, task: Task, a: Episode, b: Episode) -> Evidence:
    inputs = first_tree(store, a.workspace, task.inputs).files()
    in_a, in_b = _entries(store, a), _entries(store, b)
    if task.text:  # That file only repeats the reply.
        in_a.pop(ANSWER_FILE, None)
        in_b.pop(ANSWER_FILE, None)
    shared = {path: entry for path, entry in in_a.items() if in_b.get(path) == entry}

    def files(entries: Iterable[Entry]) -> tuple[File, ...]:
        ranked = sorted((_placed(entry, task, inputs) for entry in entries), key=_rank)
        with ThreadPoolExecutor(store.parallel) as pool:
            read = list(pool.map(lambda file: _with_body(store, file, inputs), ranked[:MAX_READS]))
        return (*read, *ranked[MAX_READS:])

    def side(episode: Episode, entries: dict[str, Entry]) -> Side:
        # The optimizer writes the gates, and could win against another workflow by weakening them.
        alike = a.workflow and a.workflow == b.workflow
        handoffs = episode.handoffs if alike and not task.text else ()
        kept = [path for path in inputs if path in entries]
        return Side(
            outcome=episode.outcome,
            answer=episode.answer,
            checks=episode.checks,
            gates=tuple(Gate(each.agent, each.checks) for each in handoffs if each.checks),
            changed=tuple(path for path in kept if entries[path].content != inputs[path].content),
            deleted=tuple(path for path in inputs if path not in entries),
            files=files(entry for path, entry in entries.items() if path not in shared),
        )

    sides = side(a, in_a), side(b, in_b)
    if task.text:
        return Evidence(shared_prompt(task), *sides, shared=(), input=task.text.input)
    return Evidence(task.instruction, *sides, files(shared.values()))


def made_by(store: ArtifactStore, task: Task, episode: Episode) -> list[Entry]:
    """The files that it wrote or changed, less clutter, in the order that the judge reads them."""
    inputs = first_tree(store, episode.workspace, task.inputs).files()
    files = (_placed(entry, task, inputs) for entry in _entries(store, episode).values())
    return [
        file.entry
        for file in sorted(files, key=_rank)
        if file.entry.content
        and file.origin != "input"
        and (file.deliverable or file.origin or not _is_clutter(file))
    ]


def _entries(store: ArtifactStore, episode: Episode) -> dict[str, Entry]:
    tree = store.get_document(episode.workspace, Tree)
    return {entry.path: entry for entry in tree.entries if entry.kind != "folder"}


def _placed(entry: Entry, task: Task, inputs: dict[str, Entry]) -> File:
    original = inputs.get(entry.path)
    if original and original.content == entry.content:
        return File(entry, "input")
    contract = task.contract
    required = (*contract.files, *(check.file for check in contract.checks)) if contract else ()
    name = PurePosixPath(entry.path).name
    named = entry.path in required or ("." in name[1:] and name in task.instruction)
    return File(entry, "changed input" if original else "", deliverable=named)


def _is_clutter(file: File) -> bool:
    return any(part.startswith(".") or part in _CLUTTER for part in file.entry.path.split("/"))


def _rank(file: File) -> tuple[bool, bool, bool, bool, bool, int, str]:
    path = PurePosixPath(file.entry.path)
    return (
        not file.deliverable,
        file.origin != "changed input",
        _is_clutter(file),
        file.origin == "input",
        path.suffix.lower() not in _PROSE_AND_CODE,
        len(path.parts),
        file.entry.path,
    )


def _with_body(store: ArtifactStore, file: File, inputs: dict[str, Entry]) -> File:
    entry = file.entry
    if entry.content is None:
        return file
    file = replace(file, body=store.part(entry.content, 0, READ_BYTES))
    if file.origin != "changed input" or file.binary:
        return file
    # An edit deep in a long input would never show in its first bytes.
    original = inputs[entry.path]
    if original.content and max(original.size, entry.size) <= DIFF_BYTES:
        old, new = (store.get(each).splitlines() for each in (original.content, entry.content))
        lines = list(difflib.diff_bytes(difflib.unified_diff, old, new, lineterm=b""))
        diff = b"\n".join(lines[2:])
        if 0 < len(diff) < entry.size and b"\0" not in diff:
            return replace(file, body=diff, is_diff=True)
    return file
