"""Tasks as the rows of a JSON Lines or CSV file."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from massloop.domain.task import Split
from massloop.errors import InputError
from massloop.project.json_text import parse_json
from massloop.project.sources import TaskSource
from massloop.project.task_fields import check_count, checked_id, checked_text
from massloop.project.text import nearest, quoted, read_text

MAX_LIST_BYTES = 50_000_000
MAX_TITLE_LINES = 20
LIST_SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv")
SEPARATORS = ",;\t|"

_COLUMNS = ("id", "instruction", "split", "answer")
_SPLITS: dict[str, Split] = {split: split for split in get_args(Split)}

Row = tuple[str, dict[str, str]]
"""A row's place, and its cells in the columns that are read."""


def read_task_list(path: Path) -> list[TaskSource]:
    suffix = path.suffix.lower()
    if suffix not in LIST_SUFFIXES:
        raise InputError(
            f"{path} is not a task list; save it as CSV (.csv) or JSON Lines (.jsonl), or point "
            "`tasks` at a folder"
        )
    read = _csv_rows if suffix in (".csv", ".tsv") else _json_rows
    tasks: list[TaskSource] = []
    places: dict[str, str] = {}
    for place, cells in read(read_text(path, MAX_LIST_BYTES), path):
        task = _task(cells, place)
        if task.id in places:
            raise InputError(f"{place}: the id {task.id} is also at {places[task.id]}; change one")
        places[task.id] = place
        tasks.append(task)
        check_count(len(tasks), place)
    if not tasks:
        raise InputError(f"{path} has no tasks; add a row with an id and an instruction")
    return tasks


def _task(cells: dict[str, str], place: str) -> TaskSource:
    task_id, instruction, split, answer = (cells.get(name, "").strip() for name in _COLUMNS)
    if not task_id:
        raise InputError(f"{place}: the row has no id; give it one, or remove the row")
    if split and split.lower() not in _SPLITS:
        raise InputError(f"{place}: split must be train, holdout or test, not {quoted(split)}")
    return TaskSource(
        id=checked_id(task_id, place),
        instruction=checked_text(instruction, "instruction", place),
        split=_SPLITS[split.lower() or "train"],
        answer=checked_text(answer, "answer", place) if answer else None,
    )


def _name(heading: str) -> str:
    return heading.strip().lower()


def _columns(headings: Sequence[str], place: str) -> dict[str, int]:
    """Where the known columns are. Others are ignored, unless one is a slip for a missing one."""
    names = [_name(heading) for heading in headings]
    for name in _COLUMNS:
        if names.count(name) > 1:
            raise InputError(f"{place}: {name} is there twice; keep one")
        if name not in names and (slip := nearest(name, names, 0.8)):
            raise InputError(f"{place}: {quoted(slip)} would be ignored. Did you mean {name}?")
    return {name: names.index(name) for name in _COLUMNS if name in names}


def _json_rows(text: str, path: Path) -> Iterator[Row]:
    for number, line in enumerate(io.StringIO(text), 1):
        place, line = f"{path}:{number}", line.strip().removeprefix("\ufeff")
        if not line:
            continue
        fields = parse_json(line, path, number) if line[0] == "{" and line != "{" else None
        if not isinstance(fields, dict):
            raise InputError(
                f'{place}: each line must be one whole object, as in {{"id": "a", "instruction": '
                '"..."}, with no list round them'
            )
        values = list(fields.values())
        cells = {}
        for name, index in _columns(list(fields), place).items():
            value = values[index]
            if isinstance(value, list | dict):
                raise InputError(f"{place}: {name} must be text; put it in quotes")
            cells[name] = json.dumps(value) if isinstance(value, bool) else str(value or "")
        yield place, cells


def _csv_rows(text: str, path: Path) -> Iterator[Row]:
    lines = io.StringIO(text)
    above, separator, headings = _header(lines, path)
    columns = _columns(headings, f"{path}:{above}")
    named = max(index for index, heading in enumerate(headings) if heading.strip()) + 1
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        place = f"{path}:{above + reader.line_num + 1}"
        try:
            row = next(reader, None)
        except csv.Error as error:
            raise InputError(
                f"{place}: not valid CSV: {error}. Close each quote, and double those inside one."
            ) from None
        if row is None:
            return
        if not "".join(row).strip() or list(map(_name, row)) == list(map(_name, headings)):
            continue
        # Even an empty cell too many is refused: it is what a bare separator in the text leaves.
        if len(row) > len(headings) or "".join(row[named:]).strip():
            raise InputError(
                f"{place}: the row has {len(row)} cells under {named} headings. Put double quotes "
                f"round text that has {separator!r} in it, and end no row with one."
            )
        yield place, {name: row[index] for name, index in columns.items() if index < len(row)}


def _header(lines: io.StringIO, path: Path) -> tuple[int, str, list[str]]:
    """The header's line number, its separator and its cells. A title may stand above it."""
    for number in range(1, MAX_TITLE_LINES + 2):
        line = lines.readline()[: csv.field_size_limit()]
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if {"id", "instruction"} <= set(map(_name, cells)):
                return number, separator, cells
    raise InputError(
        f"{path}:1: no header has the columns id and instruction. Start the file with "
        "id,instruction and, if you use them, split and answer."
    )
