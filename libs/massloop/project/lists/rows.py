"""A row of a list, whatever file it came from, and its cells as text."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time
from functools import lru_cache
from itertools import zip_longest
from math import isfinite, isnan

from pydantic import JsonValue

from massloop.domain.documents import JsonObject
from massloop.domain.task import Split
from massloop.errors import InputError
from massloop.project.json_text import Number
from massloop.project.text import nearest, quoted

MAX_LISTED = 40
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("holdout", "validation", "valid", "val", "dev"), "holdout"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(slots=True)
class Row:
    place: str
    columns: tuple[str, ...]
    values: Sequence[object]
    """One for each column, or fewer."""
    header_place: str

    def column(self, name: str) -> str | None:
        """The heading that `name` reads, in any letter case. `a.b.0` reads within the cell `a`."""
        found = _locate(self.columns, name)
        return self.columns[found[0][0]] if found else None

    def has(self, name: str) -> bool:
        """Whether the row has that column, or a value at that path within a cell."""
        found = _locate(self.columns, name)
        return found is not None and (not found[1] or self.get(name) is not None)

    def get(self, name: str) -> object:
        if not (found := _locate(self.columns, name)):
            return None
        (index, *others), path = found
        if others:
            raise InputError(f"{self.header_place}: {name} is there twice; keep one")
        value = self.values[index] if index < len(self.values) else None
        for step in path:
            if isinstance(value, list):
                value = {str(position): item for position, item in enumerate(value)}
            value = value.get(step) if isinstance(value, dict) else None
        return value

    def text(self, name: str) -> str:
        """A list of texts has one a line, and any other structure is JSON."""
        value = self.get(name)
        if isinstance(value, str):
            return str(value)
        try:
            if isinstance(value, list) and not any(
                isinstance(v, list | dict | Number) for v in value
            ):
                return "\n".join(map(cell_text, value))
            return cell_text(value)
        except TypeError:
            raise InputError(f"{self.place}: {name} is not text; use another column") from None

    def as_json(self) -> JsonObject:
        """By heading. A cell that is missing, or holds bytes, is None."""
        cells = zip_longest(self.columns, self.values[: len(self.columns)])
        return {name.strip(): _trimmed(_plain(cell)) for name, cell in cells if name.strip()}


def _trimmed(cell: JsonValue) -> JsonValue:
    """Text of several lines keeps its indentation, as code needs it."""
    return cell.strip() if isinstance(cell, str) and "\n" not in cell.strip() else cell


def _plain(value: object) -> JsonValue:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Number):
        with suppress(ValueError):  # Python refuses thousands of digits.
            value = json.loads(value)
    if isinstance(value, bytes) or (isinstance(value, float) and not isfinite(value)):
        return None
    return value if value is None or isinstance(value, int | float) else cell_text(value)


def cell_text(value: object) -> str:
    """Raises TypeError for bytes, as of an image."""
    if value is None or (isinstance(value, float) and isnan(value)):
        return ""
    if isinstance(value, bytes):
        raise TypeError
    if isinstance(value, bool | list | dict):
        return _json(value)
    if isinstance(value, float):
        # Spreadsheets and data frames keep 18 as 18.0, and 0.3 as 0.30000000000000004.
        return str(int(value)) if value.is_integer() and abs(value) < 2**53 else f"{value:.15g}"
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _json(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_json, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_json(key)}: {_json(item)}' for key, item in value.items())}}}"
    if isinstance(value, Number):
        return value
    plain = value is None or isinstance(value, int | float)
    return json.dumps(value if plain else cell_text(value), ensure_ascii=False)


def column_key(heading: str) -> str:
    return " ".join(heading.casefold().split())


@lru_cache(maxsize=1_024)
def _locate(columns: tuple[str, ...], name: str) -> tuple[list[int], list[str]] | None:
    """The positions of the columns that `name` may mean, and its path within their cells."""
    head, *path = name.split(".")
    for wanted, inner in ((name, []), (head, path)):
        key = column_key(wanted)
        if key and (found := [n for n, column in enumerate(columns) if column_key(column) == key]):
            return found, inner
    return None


def lacking(columns: Sequence[str], names: Iterable[str]) -> list[str]:
    return [name for name in names if not _locate(tuple(columns), name)]


class MissingColumnError(InputError):
    def __init__(self, place: str, name: str, columns: Iterable[str]) -> None:
        known = {column_key(column): column.strip() for column in columns if column.strip()}
        close = nearest(name, known)
        hint = f" Did you mean {quoted(known[close])}?" if close else ""
        super().__init__(
            f"{place}: there is no column {quoted(name)}. "
            f"The columns are {listed(list(known.values()))}.{hint}"
        )


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_LISTED:,} more" if len(names) > MAX_LISTED else ""
    return ", ".join(map(quoted, names[:MAX_LISTED])) + more
