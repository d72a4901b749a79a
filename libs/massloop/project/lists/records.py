"""Rows that name their own columns: JSON, JSON Lines and Parquet."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from massloop.errors import InputError
from massloop.project.json_text import parse_json
from massloop.project.lists.lines import read_lines
from massloop.project.lists.rows import Row

MAX_JSON_CHARS = 100_000_000
_BATCH_ROWS = 1_024


def json_line_rows(path: Path) -> Iterator[Row]:
    name = str(path)
    for number, line in enumerate(read_lines(path), 1):
        place, line = f"{name}:{number}", line.strip().removeprefix("\ufeff")
        if not line:
            continue
        fields = parse_json(line, path, number) if line[0] == "{" and line != "{" else None
        if not isinstance(fields, dict):
            raise InputError(
                f'{place}: each line must be one whole object, as in {{"text": "..."}}. '
                "If the file is one JSON list, end its name with .json"
            )
        yield Row(place, tuple(fields), list(fields.values()), place)


def json_rows(path: Path) -> Iterator[Row]:
    """A list of objects, alone or under one key. `datasets` gives JSON Lines this ending too."""
    top = list(islice(filter(None, map(str.strip, read_lines(path, MAX_JSON_CHARS))), 2))
    if not top or (len(top) == 2 and top[0][0] + top[0][-1] == "{}"):
        yield from json_line_rows(path)
        return
    rows = parse_json("".join(_limited(path)), path)
    if isinstance(rows, dict):
        lists = [v for v in rows.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        rows = lists[0] if len(lists) == 1 else None
    if not isinstance(rows, list):
        raise InputError(f'{path} must hold one list of objects, as in [{{"text": "..."}}]')
    yield from numbered_rows(str(path), rows, {})


def _limited(path: Path) -> Iterator[str]:
    chars = 0
    for line in read_lines(path, MAX_JSON_CHARS):
        if (chars := chars + len(line)) > MAX_JSON_CHARS:
            raise InputError(
                f"{path} is over the limit of {MAX_JSON_CHARS:,} characters for JSON, which is "
                "read whole; save it as JSON Lines, which has no limit"
            )
        yield line


def parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            written = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            batches = file.iter_batches(_BATCH_ROWS, use_threads=False)
            records = (record for batch in batches for record in batch.to_pylist())
            yield from numbered_rows(
                str(path), records, written.get("info", {}).get("features", {})
            )
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None


def numbered_rows(
    source: str, records: Iterable[object], features: Mapping[str, object]
) -> Iterator[Row]:
    """`features` are a Hugging Face data set's, which name the classes that it keeps as numbers."""
    classes: dict[str, dict[object, str]] = {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and isinstance(feature.get("names"), Sequence)
    }
    for number, record in enumerate(records, 1):
        place = f"{source}, row {number}"
        if not isinstance(record, dict):
            raise InputError(f'{place}: a row must be an object, as in {{"text": "..."}}')
        values = [classes[k].get(v) if k in classes else v for k, v in record.items()]
        yield Row(place, tuple(record), values, place)
