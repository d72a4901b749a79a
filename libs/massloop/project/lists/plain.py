"""`tasks:` as the path of a list: each row is a task with an instruction of its own."""

from dataclasses import replace
from pathlib import Path
from typing import get_args

from massloop.domain.task import Split
from massloop.errors import InputError
from massloop.project.lists.files import read_rows
from massloop.project.lists.ids import task_ids
from massloop.project.lists.rows import MissingColumnError, Row, column_key
from massloop.project.sources import ListReport, TaskSource, check_count, checked_text
from massloop.project.text import nearest, quoted

_COLUMNS = ("id", "instruction", "split", "answer")
_MATERIAL = ("input", "inputs", "context")
"""Where lists such as Alpaca's and Dolly's keep what the instruction is about."""
_SPLITS: dict[str, Split] = {split: split for split in get_args(Split)}


def read_task_list(path: Path) -> tuple[list[TaskSource], ListReport]:
    tasks: list[TaskSource] = []
    places: dict[str, str] = {}
    columns: dict[str, str] = {}
    try:
        for row in read_rows(path, ["instruction"]):
            task = _task(row)
            if task.id in places:
                raise InputError(
                    f"{row.place}: the id {task.id} is also at {places[task.id]}; change one"
                )
            if task.id:
                places[task.id] = row.place
            columns |= {column_key(column): column.strip() for column in row.columns}
            tasks.append(task)
            check_count(len(tasks), row.place)
    except MissingColumnError as error:
        raise InputError(
            f"{error} To use other columns, make `tasks` a mapping; massloop init FOLDER --from "
            f"{path.name} writes one."
        ) from None
    if not tasks:
        raise InputError(f"{path} has no tasks; add a row with an instruction")
    ids = task_ids([(task.id, f"row-{number}") for number, task in enumerate(tasks, 1)])
    tasks = [
        replace(task, id=name, row_id=task.id if task.id not in ("", name) else None)
        for task, name in zip(tasks, ids, strict=True)
    ]
    unused = (name for key, name in columns.items() if key and key not in _COLUMNS + _MATERIAL)
    first = next((task for task in tasks if task.split == "train"), tasks[0])
    return tasks, ListReport(len(tasks), first.id, tuple(unused))


def _task(row: Row) -> TaskSource:
    for name in _COLUMNS:
        if isinstance(row.get(name), list | dict):
            raise InputError(f"{row.place}: {name} must be text; put it in quotes")
    for name in _COLUMNS[1:]:
        if not row.column(name) and (slip := nearest(name, map(column_key, row.columns), 0.8)):
            raise InputError(
                f"{row.header_place}: {quoted(slip)} would be ignored. Did you mean {name}?"
            )
    if not row.column("instruction"):
        raise MissingColumnError(row.place, "instruction", row.columns)
    own_id, instruction, split, answer = (row.text(name).strip() for name in _COLUMNS)
    if split and split.lower() not in _SPLITS:
        raise InputError(f"{row.place}: split must be train, holdout or test, not {quoted(split)}")
    parts = [checked_text(instruction, "instruction", row.place)]
    parts += [text.strip("\n") for text in map(row.text, _MATERIAL) if text.strip()]
    return TaskSource(
        id=own_id,
        instruction=checked_text("\n\n".join(parts), "instruction", row.place),
        split=_SPLITS[split.lower() or "train"],
        answer=checked_text(answer, "answer", row.place) if answer else None,
    )
