"""A task's id, from whatever id its row has."""

import re
import unicodedata
from collections.abc import Sequence

from massloop.project.lists.rows import Row, column_key

_MAX_CHARS = 64
_USABLE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_ID_COLUMN = re.compile(
    r"((task|ticket|example|question|problem|row|issue|case)[ _-]?(id|key|no|number|#))"
    r"|_?id|idx|uu?id"
)


def id_column(row: Row) -> str | None:
    return row.column("id") or next(
        (column for column in row.columns if _ID_COLUMN.fullmatch(column_key(column))), None
    )


def task_ids(rows: Sequence[tuple[str, str]]) -> list[str]:
    """Distinct ids for rows, each given as its own id and a name to use for want of one.

    An id that can name a file is kept. Another is kept as nearly as can be: #10000 becomes 10000.
    """
    kept = {own: n for n, (own, _) in reversed(list(enumerate(rows))) if _USABLE.fullmatch(own)}
    taken, ids = set(kept), []
    for index, (own, spare) in enumerate(rows):
        if kept.get(own) == index:
            ids.append(own)
            continue
        name = stem = _slug(own)[:_MAX_CHARS] or spare
        count = 1
        while name in taken:
            count += 1
            name = f"{stem[: _MAX_CHARS - 5]}-{count}"
        taken.add(name)
        ids.append(name)
    return ids


def _slug(text: str) -> str:
    letters = "".join(
        c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)
    )
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", letters).strip("_.-")
