"""The rows of a file, by the ending of its name."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from massloop.errors import InputError
from massloop.project.lists.records import json_line_rows, json_rows, parquet_rows
from massloop.project.lists.rows import Row
from massloop.project.lists.tables import csv_rows, sheet_rows
from massloop.project.text import reading

_TEXT = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_SHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ENDINGS = (*_TEXT, *(f"{ending}.gz" for ending in _TEXT), *_SHEETS, ".parquet")


def is_list(path: Path) -> bool:
    return path.name.lower().endswith(_ENDINGS)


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
