"""Files as the judge reads them, in a given number of characters.

A name is always a quoted string, and each line of content starts with a bar. Neither can begin a
line of the prompt, so neither can end its frame or pass for a heading.
"""

import mimetypes
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.models.structured import quote
from massloop_evaluator.evidence import READ_BYTES, File

NAME_CHARS = 260
MIN_EXCERPT = 400
INPUT_EXCERPT = 2_000
_KINDS = mimetypes.MimeTypes().types_map[True]


@dataclass(frozen=True)
class Shown:
    text: str
    complete: bool
    """Whether there is nothing more to see by opening something."""


def framed(text: str) -> str:
    return "\n".join(f"|{line}" for line in text.splitlines())


def show_files(files: Sequence[File], room: int) -> Shown:
    """The first of `files` with their content, and a listing of the others."""
    readable = [file for file in files if file.body is not None and not file.binary]
    others = [file for file in files if file.body is None or file.binary]
    blocks = _excerpts(readable, room - min(_size(map(_heading, others)), room // 4))
    if len(blocks) < len(readable):
        blocks = _excerpts(readable, room - room // 4)
    rest = [file for file in files if file.entry.path not in blocks]
    listed = _listing(rest, "", room - _size(block.text for block in blocks.values()))
    unread = any(file.entry.kind == "file" and not file.binary for file in rest)
    parts = [*blocks.values(), listed]
    complete = not unread and all(part.complete for part in parts)
    return Shown("\n".join(part.text for part in parts if part.text), complete)


def open_path(
    store: ArtifactStore, files: Sequence[File], path: str, offset: int, room: int
) -> str:
    """A file from byte `offset`, or a folder from that entry. Only the tree is consulted."""
    path = "/".join(part for part in path.split("/") if part not in ("", "."))
    if file := next((file for file in files if file.entry.path == path), None):
        if file.entry.content is None:
            return _heading(file)
        body = store.part(file.entry.content, offset, READ_BYTES)
        part = File(file.entry, file.origin, body=body)
        return _heading(part) if part.binary else _excerpt(part, room, offset).text
    folder = f"{path}/" if path else ""
    inside = [file for file in files if file.entry.path.startswith(folder)]
    inside.sort(key=lambda file: file.entry.path)
    listed = _listing(inside[offset:], folder, room).text
    return listed or f"{quote(path, NAME_CHARS)}: nothing there"


def _size(lines: Iterator[str] | Sequence[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def _heading(file: File, *notes: str) -> str:
    entry = file.entry
    name = quote(entry.path, NAME_CHARS)
    if entry.kind == "link":
        return f"{name} (link to {quote(entry.target, NAME_CHARS)})"
    kind = _KINDS.get(PurePosixPath(entry.path).suffix.lower(), "")
    described = ("binary", kind) if file.binary else ()
    facts = (f"{entry.size} bytes", file.origin, *described, *notes)
    return f"{name} ({', '.join(filter(None, facts))})"


def _excerpt(file: File, room: int, offset: int = 0) -> Shown:
    body = file.body or b""
    size = min(len(body), max(room, 0))
    while True:
        if file.is_diff:
            whole = False
            note = "as a diff" if size == len(body) else "the start of its diff"
        else:
            whole = size == file.entry.size
            note = "" if whole else f"bytes {offset}-{offset + size} shown"
        content = framed(body[:size].decode(errors="replace"))
        block = f"{_heading(file, note)}\n{content}".rstrip("\n")
        if len(block) <= room or not size:
            return Shown(block, whole)
        size = max(size * room // len(block) - 16, 0)


def _excerpts(files: Sequence[File], room: int) -> dict[str, Shown]:
    """A first share for as many files as fit, in order; then what is left, to those cut short."""
    blocks: dict[str, Shown] = {}
    left = room
    for file in files:
        share = max(room // (3 if file.deliverable else 10), MIN_EXCERPT)
        block = _excerpt(file, min(share, _most(file), left - 1))
        if len(block.text) >= left or (blocks and left < MIN_EXCERPT and not block.complete):
            break
        blocks[file.entry.path] = block
        left -= len(block.text) + 1
    for file in files[: len(blocks)]:
        before = blocks[file.entry.path]
        after = _excerpt(file, min(len(before.text) + left, _most(file)))
        if len(after.text) > len(before.text) or after.complete:
            blocks[file.entry.path] = after
            left -= len(after.text) - len(before.text)
    return blocks


def _most(file: File) -> int:
    # An input says what the task was about, but nothing of who did it better.
    return INPUT_EXCERPT if file.origin == "input" else 3 * READ_BYTES


def _listing(files: Sequence[File], folder: str, room: int) -> Shown:
    """Every name if they fit; else with ever more folders summed up; else cut short."""
    lines = [_heading(file) for file in files[: max(room, 0) + 1]]
    if not lines or _size(lines) <= room:
        return Shown("\n".join(lines), True)
    for depth, crowd in ((None, 20), (None, 3), (2, 1), (1, 1)):
        lines = _grouped(files, folder, depth, crowd)
        if _size(lines) <= room:
            return Shown("\n".join(lines), False)
    left = room - len(f"and {len(lines)} more")
    kept = [line for line in lines if (left := left - len(line) - 1) >= 0]
    return Shown("\n".join([*kept, f"and {len(lines) - len(kept)} more"]), False)


def _grouped(files: Sequence[File], folder: str, depth: int | None, crowd: int) -> list[str]:
    """One line for each folder, cut at `depth`, that holds more than `crowd` files."""
    groups: dict[str, list[File]] = defaultdict(list)
    for file in files:
        parents = file.entry.path.removeprefix(folder).split("/")[:-1]
        groups["/".join(parents[:depth])].append(file)
    folders: list[str] = []
    single: list[str] = []
    for name, group in groups.items():
        if name and len(group) > crowd:
            total = sum(file.entry.size for file in group)
            path = quote(f"{folder}{name}/", NAME_CHARS)
            folders.append(f"{path} ({len(group)} files, {total} bytes)")
        else:
            single.extend(map(_heading, group))
    return folders + single
