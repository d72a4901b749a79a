"""Rows under a header, which may have a title above it: CSV, TSV and spreadsheets."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from massloop.errors import InputError
from massloop.project.lists.lines import MAX_LINE_CHARS, read_lines
from massloop.project.lists.rows import (
    MissingColumnError,
    Row,
    cell_text,
    column_key,
    lacking,
    listed,
)
from massloop.project.text import quoted

MAX_TITLE_LINES = 20
SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 30
_SAMPLE_LINES = 500
"""A row of a help-desk export can be a whole letter."""

Cells = list[str]


def csv_rows(path: Path, needed: Sequence[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    lines = read_lines(path)
    top = list(islice(lines, _SAMPLE_LINES))

    def parsed(separator: str, text: list[str]) -> Iterator[Cells]:
        return csv.reader(text, delimiter=separator, skipinitialspace=True)

    # Line by line, since a title may hold a quote that never closes.
    readings = {
        separator: [next(parsed(separator, [line]), []) for line in top[: MAX_TITLE_LINES + 1]]
        for separator in SEPARATORS
    }
    if not (found := _header(readings, needed, lambda mark, at: parsed(mark, top[at + 1 :]))):
        return
    separator, above = found[0], found[1] + 1
    reader = csv.reader(
        chain(top[above:], lines), delimiter=separator, skipinitialspace=True, strict=True
    )

    def records() -> Iterator[tuple[str, Cells]]:
        name, line = str(path), above + 1
        try:
            for cells in reader:
                yield f"{name}:{line}", cells
                line = above + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}:{line}: not valid CSV: {error}. "
                "Close each quote, and double those inside one."
            ) from None

    fix = f"Put double quotes round text that has {separator!r} in it, and end no row with one."
    yield from _rows(f"{path}:{above}", readings[separator][above - 1], records(), needed, fix)


def sheet_rows(path: Path, needed: Sequence[str], sheet: str | None) -> Iterator[Row]:
    """Of `sheet`, or else of the one sheet that has the columns."""
    sheets = _sheets(path)
    if sheet is not None:
        if sheet not in sheets:
            raise InputError(f"{path} has no sheet {quoted(sheet)}, only {listed(list(sheets))}")
        sheets = {sheet: sheets[sheet]}
    tops = {
        name: [list(map(cell_text, row)) for row in rows[: MAX_TITLE_LINES + _SAMPLE_ROWS]]
        for name, rows in sheets.items()
    }
    if not (found := _header(tops, needed, lambda name, at: tops[name][at + 1 :])):
        return
    name, index = found
    fits = [n for n, top in tops.items() if any(not lacking(cells, needed) for cells in top)]
    if needed and len(fits) > 1:
        raise InputError(
            f"{path}: the sheets {listed(fits)} all have these columns; name one in tasks.sheet"
        )
    records = (
        (f"{path}[{name}]:{number}", list(map(cell_text, cells)))
        for number, cells in enumerate(sheets[name][index + 1 :], index + 2)
    )
    place = f"{path}[{name}]:{index + 1}"
    yield from _rows(place, tops[name][index], records, needed, "Give each column a heading.")


def _sheets(path: Path) -> dict[str, Sequence[Sequence[object]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            return {
                name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                for name in book.sheet_names
            }
    except CalamineError as error:
        raise InputError(
            f"{path} cannot be read as a spreadsheet: {error}; save it again"
        ) from None


def _header(
    readings: dict[str, list[Cells]],
    needed: Sequence[str],
    under: Callable[[str, int], Iterable[Cells]],
) -> tuple[str, int] | None:
    """The reading, and the line of it, that is most like a header with the `needed` columns."""

    def likeness(candidate: tuple[str, int]) -> tuple[int, bool, bool, int]:
        (name, index), rows = candidate, list(islice(under(*candidate), _SAMPLE_ROWS))
        cells, below = readings[name][index], [row for row in rows if _width(row)]
        several = sum(bool(cell.strip()) for cell in cells) > 1
        spilling = sum(_width(row) > _width(cells) for row in below)
        even = sum(len(row) == len(cells) and _width(row) <= _width(cells) for row in below)
        # Rows may lack their last cells, so few need to fit.
        heads = several and even >= spilling and (even > 0 or not below)
        parted = bool(below) and not _width(rows[0])
        found = len(needed) - len(lacking(cells, needed))
        return found, heads, heads and not parted, -index

    candidates = [
        (name, index)
        for name, reading in readings.items()
        for index, cells in enumerate(reading[: MAX_TITLE_LINES + 1])
        if _width(cells)
    ]
    return max(candidates, key=likeness, default=None)


def _width(cells: Cells) -> int:
    return max((index for index, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _rows(
    place: str, header: Cells, records: Iterable[tuple[str, Cells]], needed: Sequence[str], fix: str
) -> Iterator[Row]:
    if missing := lacking(header, needed):
        raise MissingColumnError(place, missing[0], header)
    columns, named, keys = tuple(header), _width(header), list(map(column_key, header))
    for row_place, cells in records:
        if not "".join(cells).strip():
            continue
        if len(cells) >= named and all(
            column_key(cell.removeprefix("\ufeff")) == key
            for cell, key in zip(cells, keys, strict=False)
        ):
            continue  # Files that were joined repeat their header.
        # Even an empty cell too many is refused: it is what a bare separator in the text leaves.
        if len(cells) > len(header) or "".join(cells[named:]).strip():
            raise InputError(
                f"{row_place}: the row has {len(cells)} cells under {named} headings. {fix}"
            )
        yield Row(row_place, columns, cells, place)
