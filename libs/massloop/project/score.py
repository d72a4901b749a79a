"""The source of the function that `score` names, and the tasks that it scores.

The user's code is only parsed here. It runs in the authority's sandbox.
"""

import ast
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from massloop.domain.score import ScoreSettings
from massloop.errors import InputError
from massloop.project.sources import ScoreSource, TaskSource
from massloop.project.text import nearest, quoted, reading

MAX_SOURCE_MB = 64
MAX_SOURCE_FILES = 1_000


def read_score(settings: ScoreSettings, place: str) -> ScoreSource:
    """The function's module, those of its folder that they import in turn, and the listed files."""
    folder = Path(settings.folder)
    module, _, function = settings.python.partition(":")
    *packages, entry = _candidates(folder, module.split("."))
    if not entry.is_file():
        raise InputError(
            f"{place}: score.python names {entry}, which does not exist. Put the function in that "
            "file. For one from an installed package, import it there"
        )
    files, modules = _Files(folder, place), dict[Path, ast.Module]()
    pending = [*packages, entry]
    while pending:
        if (path := pending.pop()) not in modules and path.is_file():
            modules[path] = _parsed(files.add(path), path)
            pending += _imported(modules[path], path, folder)
    for name in settings.files:
        files.add_listed(name)
    _require_function(modules[entry], function, entry, place)
    nodes = (node for tree in modules.values() for node in ast.walk(tree))
    wants_row = any(isinstance(node, ast.arg) and node.arg == "row" for node in nodes)
    return ScoreSource(settings.python, dict(sorted(files.contents.items())), wants_row)


def with_score(tasks: Sequence[TaskSource]) -> tuple[TaskSource, ...]:
    """Where only some tasks have an answer, the others are the judge's, as they are for `match`."""
    labelled = any(task.answer is not None for task in tasks)
    scored = [replace(task, scored=task.answer is not None or not labelled) for task in tasks]
    first = min((t for t in scored if t.scored), key=lambda task: task.split != "train")
    return tuple(replace(task, tries_score=task is first) for task in scored)


class _Files:
    def __init__(self, folder: Path, place: str) -> None:
        self._folder, self._place, self._size = folder, place, 0
        self.contents: dict[str, bytes] = {}

    def add(self, path: Path) -> bytes:
        name = path.relative_to(self._folder).as_posix()
        if name not in self.contents:
            with reading(path):
                self._size += path.stat().st_size
                if self._size > MAX_SOURCE_MB << 20 or len(self.contents) >= MAX_SOURCE_FILES:
                    raise InputError(
                        f"{self._place}: with {name}, the score function is over {MAX_SOURCE_MB} "
                        f"MB or {MAX_SOURCE_FILES:,} files; list large data under sandbox.readable"
                    )
                self.contents[name] = path.read_bytes()
        return self.contents[name]

    def add_listed(self, name: str) -> None:
        path = self._folder / name
        # The folder itself holds the tasks, and may hold the home with its keys.
        if Path(name).is_absolute() or ".." in path.parts or path == self._folder:
            raise InputError(
                f"{self._place}: score.files has {quoted(name)}; name files or folders inside "
                f"{self._folder}, by paths relative to it"
            )
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"{self._place}: score.files names {path}, which does not exist")
        for file in path.rglob("*") if path.is_dir() else [path]:
            inner = file.relative_to(path).parts
            if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in inner):
                self.add(file)


def _candidates(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """The files that importing a dotted name would run, if they exist."""
    for depth in range(1, len(names) + 1):
        stem = folder.joinpath(*names[:depth])
        package = stem / "__init__.py"
        yield package if package.is_file() else stem.with_suffix(".py")


def _imported(tree: ast.Module, path: Path, folder: Path) -> Iterator[Path]:
    package = path.parent.relative_to(folder).parts
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _candidates(folder, alias.name.split("."))
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            module = [*above, *filter(None, (node.module or "").split("."))]
            for alias in node.names:
                yield from _candidates(folder, [*module, alias.name])


def _parsed(source: bytes, path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        if b"\0" in source:
            cause = "it has NUL bytes, as UTF-16 does; save it again as UTF-8"
        raise InputError(f"{path}:{line}: not valid Python: {cause}") from None


def _require_function(tree: ast.Module, function: str, path: Path, place: str) -> None:
    """Refuses only a name that the module cannot have."""
    defined, bound = [], set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            defined.append(node.name)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.add(node.id)
    if not {function, "*", "__getattr__"} & {*defined, *bound}:
        close = nearest(function, defined, 0.4)
        hint = f". Did you mean {close}?" if close else ""
        raise InputError(f"{place}: {path} has no function {function}{hint}")
