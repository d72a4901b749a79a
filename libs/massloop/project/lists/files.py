"""The rows of a list, by its name: a file of a kind that its ending tells, or a data set."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from massloop.domain.task import Split
from massloop.errors import InputError
from massloop.project.lists.hub import dataset_splits
from massloop.project.lists.records import json_line_rows, json_rows, parquet_rows
from massloop.project.lists.rows import SPLIT_NAMES, Row, listed
from massloop.project.lists.tables import csv_rows, sheet_rows
from massloop.project.paths import absolute
from massloop.project.text import reading

_TEXT = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_SHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ENDINGS = (*_TEXT, *(f"{ending}.gz" for ending in _TEXT), *_SHEETS, ".parquet")
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")


def is_list(path: Path) -> bool:
    return path.name.lower().endswith(_ENDINGS)


def open_source(
    name: str,
    given: Split | None,
    folder: Path,
    needed: Sequence[str] = (),
    sheet: str | None = None,
    subset: str | None = None,
) -> list[tuple[Split | None, Iterator[Row]]]:
    """The rows that `name` has for the split `given`, or for each split, with train's first."""
    path = absolute(name, folder)
    on_hub = not os.path.lexists(path) and not is_list(path) and _HUB_NAME.fullmatch(name)
    if not on_hub and not os.path.isdir(path):  # noqa: PTH112
        return [(given, read_rows(path, needed, sheet))]
    parts = dataset_splits(name if on_hub else str(path), subset)
    if len(parts) == 1:
        return [(given, rows) for rows in parts.values()]
    found: list[tuple[Split | None, Iterator[Row]]] = [
        (split, parts[own])
        for own, split in SPLIT_NAMES.items()
        if own in parts and given in (None, split)
    ]
    if not found:
        raise InputError(
            f"{name} has no {given or 'train'} split, only {listed(list(parts))}; "
            "save the one that you want as a file"
        )
    return found


def read_rows(path: Path, needed: Sequence[str] = (), sheet: str | None = None) -> Iterator[Row]:
    """A table's header is found by the `needed` columns, and must have them."""
    with reading(path):
        path.stat()
        if not is_list(path) or not path.is_file():
            raise InputError(
                f"{path} is not a list. Give a file whose name ends in {', '.join(_TEXT)} (each "
                "may be gzipped), .xlsx, .xls, .ods or .parquet"
            )
        name = path.name.lower().removesuffix(".gz")
        if name.endswith((".csv", ".tsv")):
            yield from csv_rows(path, needed)
        elif name.endswith(_SHEETS):
            yield from sheet_rows(path, needed, sheet)
        elif name.endswith(".parquet"):
            yield from parquet_rows(path)
        elif name.endswith(".json"):
            yield from json_rows(path)
        else:
            yield from json_line_rows(path)
