"""The files of a user's function or script. They are only parsed here, and never run."""

import ast
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from massloop.errors import InputError
from massloop.project.text import nearest, quoted, reading

MAX_SOURCE_MB = 64
MAX_SOURCE_FILES = 1_000


class Code:
    def __init__(self, folder: Path, place: str, key: str, what: str) -> None:
        """For messages: the `key` in the config, and `what` it names."""
        self._folder, self._place, self._key, self._what = folder, place, key, what
        self._size = 0
        self.contents: dict[str, bytes] = {}
        self.modules: dict[Path, ast.Module] = {}

    def add_function(self, python: str) -> None:
        """Its module, and those of the folder that they import in turn."""
        module, _, function = python.partition(":")
        *_, entry = _candidates(self._folder, module.split("."))
        if not entry.is_file():
            raise InputError(
                f"{self._place}: {self._key}.python names {entry}, which does not exist. Put the "
                "function in that file. For one from an installed package, import it there"
            )
        self.add_module(module)
        _require_function(self.modules[entry], function, entry, self._place)

    def add_module(self, module: str) -> None:
        self._add_imported(_candidates(self._folder, module.split(".")), self._folder)

    def add_script(self, path: Path) -> None:
        self._add(path)
        if path.suffix == ".py":
            self._add_imported([path], path.parent)

    def add_listed(self, name: str) -> None:
        path = self._folder / name
        # The folder itself holds the tasks, and may hold the home with its keys.
        if Path(name).is_absolute() or ".." in path.parts or path == self._folder:
            raise InputError(
                f"{self._place}: {self._key}.files has {quoted(name)}; name files or folders "
                f"inside {self._folder}, by paths relative to it"
            )
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"{self._place}: {self._key}.files names {path}, which does not exist")
        for file in path.rglob("*") if path.is_dir() else [path]:
            inner = file.relative_to(path).parts
            if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in inner):
                self._add(file)

    def _add_imported(self, first: Iterable[Path], root: Path) -> None:
        pending = list(first)
        while pending:
            if (path := pending.pop()) not in self.modules and path.is_file():
                self.modules[path] = _parsed(self._add(path), path)
                pending += _imported(self.modules[path], path, root)

    def _add(self, path: Path) -> bytes:
        name = path.relative_to(self._folder).as_posix()
        if name not in self.contents:
            with reading(path):
                self._size += path.stat().st_size
                if self._size > MAX_SOURCE_MB << 20 or len(self.contents) >= MAX_SOURCE_FILES:
                    fix = "; list large data under sandbox.readable" * (self._key == "score")
                    raise InputError(
                        f"{self._place}: with {name}, {self._what} is over {MAX_SOURCE_MB} MB or "
                        f"{MAX_SOURCE_FILES:,} files{fix}"
                    )
                self.contents[name] = path.read_bytes()
        return self.contents[name]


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
