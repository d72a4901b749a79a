"""A first mapping for a list, guessed from its columns' names and contents."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from massloop.domain.scorers.number import is_number
from massloop.project.lists.chats import CHAT_COLUMNS, read_chat
from massloop.project.lists.classes import are_classes
from massloop.project.lists.examples import DEFAULT_INSTRUCTION, answer_label
from massloop.project.lists.ids import id_column
from massloop.project.lists.rows import Row, column_key

# Each is matched against the end of a name, as in "Ticket Subject". The likeliest answer is first.
_ANSWERS = (
    *("label text", "label name", "answer", "answer key", "label", "ground truth", "gold"),
    *("target", "expected", "output", "response", "completion", "intent", "category", "class"),
    *("sentiment", "topic", "queue", "type", "tag", "translation", "reply", "solution"),
)
_INPUTS = (
    *("instruction", "input", "prompt", "question", "problem", "query", "text", "sentence"),
    *("subject", "title", "body", "description", "message", "content", "utterance", "review"),
    *("context", "passage", "article", "document", "premise", "hypothesis", "choices", "options"),
    "test list",  # MBPP names the function to write only in its tests.
)
_CODE = ("canonical solution", "code")
"""A right program is seldom the same text, so these are no answers to compare with."""


@dataclass(frozen=True)
class Guess:
    instruction: str | None
    input: str
    answer: str | None
    others: tuple[str, ...]


def guess_columns(rows: Sequence[Row]) -> Guess:
    names = list(dict.fromkeys(c.strip() for row in rows for c in row.columns if c.strip()))
    keys = [column_key(name) for name in names]
    known = {column_key(id_column(rows[0]) or ""), "split"}
    free = [n for n, key in zip(names, keys, strict=True) if keys.count(key) == 1]
    free = [name for name in free if column_key(name) not in known] or free
    chats = (name for name in CHAT_COLUMNS if read_chat(rows[0].get(name), rows[0].place))
    if chat := next(chats, None):
        return Guess(None, chat, None, tuple(n for n in free if column_key(n) != chat))
    texts = {
        name: [row.text(name).strip() for row in rows]
        for name in free
        if not _holds_bytes(rows[0].get(name))
    }
    filled = {name: cells for name, cells in texts.items() if any(cells)}
    usable = [name for name in filled if _may_answer(name, filled[name], rows)]
    named = (name for word in _ANSWERS for name in usable if _ends_in(name, [word]))
    answer = next(named, None) if len(filled) > 1 else None
    inputs = _inputs({name: cells for name, cells in filled.items() if name != answer}) or names[:1]
    rest = [name for name in usable if name not in inputs]
    if not answer:
        classes = [name for name in rest if _are_classes(filled[name])]
        answer = next(reversed(rest if len(filled) == 2 else classes), None)
    return Guess(
        instruction=_instruction(answer, filled.get(answer or "", [])),
        input=inputs[0] if len(inputs) == 1 else "\n\n".join(f"{{{name}}}" for name in inputs),
        answer=answer,
        others=tuple(name for name in free if name not in (*inputs, answer)),
    )


def _holds_bytes(cell: object) -> bool:
    inner = cell.values() if isinstance(cell, dict) else cell if isinstance(cell, list) else ()
    return isinstance(cell, bytes) or any(map(_holds_bytes, inner))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)).lower()


def _ends_in(name: str, endings: Sequence[str]) -> bool:
    return any(f" {_words(name)}".endswith(f" {ending}") for ending in endings)


def _may_answer(name: str, cells: list[str], rows: Sequence[Row]) -> bool:
    varies = len(set(cells)) > 1 or len(cells) == 1
    return varies and not _ends_in(name, _CODE) and not any(_several(r.get(name)) for r in rows)


def _several(cell: object) -> bool:
    return isinstance(cell, list) and len(cell) > 1 and not read_chat(cell, "")


def _inputs(columns: dict[str, list[str]]) -> list[str]:
    named = [
        name
        for name in columns
        if _ends_in(name, _INPUTS) and not set(_words(name).split()) & {*_ANSWERS, "resolution"}
    ]
    # Alpaca's `text` joins the other columns, and so gives the answer away.
    named = [n for n in named if not any(_joins(columns[n], columns[m]) for m in named if m != n)]
    named.sort(key=lambda name: not _ends_in(name, ("instruction", "subject", "title")))
    longest = sorted(columns, key=lambda name: -fmean(map(len, columns[name])))
    return named or longest[:1]


def _joins(whole: list[str], part: list[str]) -> bool:
    """Whether each cell of `whole` has that of `part` in it, after other text."""
    return all(one and every.find(one) > 0 for every, one in zip(whole, part, strict=True))


def _are_classes(cells: list[str]) -> bool:
    return are_classes([answer_label(cell) for cell in cells if cell])


def _instruction(answer: str | None, cells: list[str]) -> str:
    if answer and _are_classes(cells):
        return f"Give the {answer.replace('_', ' ').lower()} of the following."
    if answer and all(map(is_number, filter(None, cells))):
        return "Solve the following. End with the final number."
    return DEFAULT_INSTRUCTION
