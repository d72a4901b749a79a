"""Rows as examples: the input and the answer that a mapping takes from each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from massloop.domain.documents import encodable
from massloop.domain.scorers.forms import label
from massloop.domain.task import Split
from massloop.errors import InputError
from massloop.project.lists.chats import CHAT_COLUMNS, Chat, read_chat
from massloop.project.lists.ids import id_column
from massloop.project.lists.mapping import MAX_LABEL_CHARS, TaskMapping
from massloop.project.lists.rows import (
    SPLIT_NAMES,
    MissingColumnError,
    Row,
    column_key,
    lacking,
    listed,
)
from massloop.project.sources import MAX_INSTRUCTION_CHARS
from massloop.project.text import quoted

DEFAULT_INSTRUCTION = "Reply to the following."
_MAX_COLUMNS = 10_000
_PATIENCE = 10_000
"""Rows of JSON may each lack a key. A column is missing when so many have come without it."""
_FIELD = re.compile(r"\{\{|\}\}|\{([^{}\n]+)\}")

_label = lru_cache(maxsize=4_096)(label)


def answer_label(answer: str) -> str | None:
    """An answer as the name of a class, if it is short enough to be one."""
    return None if len(answer) > MAX_LABEL_CHARS or "\n" in answer else _label(answer)


@dataclass(frozen=True, slots=True)
class Example:
    input: str
    answer: str | None
    system: str
    split: Split | None
    """The split that the list gives it, if any."""
    own_id: str
    spare_id: str
    position: int
    place: str
    row: Row | None = None

    @property
    def label(self) -> str | None:
        return answer_label(self.answer) if self.answer else None


class ExampleReader:
    """Reads the rows of each source in turn, and keeps count of what it does not use."""

    def __init__(self, mapping: TaskMapping, place: str, *, keeps_rows: bool = False) -> None:
        self._mapping, self._place, self._keeps_rows = mapping, place, keeps_rows
        self._fields = _fields(mapping.input or "")
        self._inputs = input_columns(mapping.input or "")
        self._choices = {label(choice) for choice in mapping.choices}
        self._columns: dict[str, str] = {}
        self._used: set[str] = set()
        self._left_out: Counter[str] = Counter()
        self._first_left_out: dict[str, str] = {}
        self.needed = [*self._inputs, *filter(None, (mapping.answer, mapping.id))]
        self.rows = 0
        self.other_answers: dict[str, None] = {}
        """Some of those that are not among the mapping's choices."""

    def read(self, rows: Iterable[Row], split: Split | None) -> Iterator[Example]:
        columns: dict[str, str] = {}
        shape, unseen, first, own_id, chat = None, self.needed, "", None, None
        prefix = f"{split}-" if split in ("holdout", "test") else ""
        for number, row in enumerate(rows, 1):
            self.rows += 1
            if row.columns != shape:
                shape, first = row.columns, first or row.header_place
                own_id, chat = self._mapping.id or id_column(row), self._chat_column(row)
                if len(columns) < _MAX_COLUMNS:
                    columns |= {column_key(column): column.strip() for column in shape}
                used = (*self.needed, own_id, chat, None if split else "split")
                self._used |= {column_key(row.column(name) or "") for name in used if name}
            if (unseen := [name for name in unseen if not row.has(name)]) and number == _PATIENCE:
                break
            text, answer, system = self._texts(row, chat)
            given = split or _split(row)
            if given == "train":
                answer = answer or None  # The loop can learn from it by its own judge.
            example = Example(
                input=text,
                answer=answer,
                system=system,
                split=given,
                own_id=row.text(own_id).strip() if own_id else "",
                spare_id=f"{prefix}row-{number}",
                position=self.rows,
                place=row.place,
                row=row if self._keeps_rows else None,
            )
            if flaw := self._flaw(example):
                self._left_out[flaw] += 1
                self._first_left_out.setdefault(flaw, row.place)
            elif not self._choices or answer is None or example.label in self._choices:
                yield example
            elif len(self.other_answers) < _MAX_COLUMNS and example.label:
                self.other_answers[answer] = None
        if unseen and first:
            raise MissingColumnError(first, unseen[0], columns.values())
        self._columns |= columns
        self._refuse_columns_in_instruction()

    def unused(self) -> tuple[str, ...]:
        if self._keeps_rows:
            return ()
        return tuple(name for key, name in self._columns.items() if key and key not in self._used)

    def left_out(self) -> list[str]:
        return [
            f"left out for {flaw}: {count:,} of the rows, first at {self._first_left_out[flaw]}"
            for flaw, count in self._left_out.items()
        ]

    def _chat_column(self, row: Row) -> str | None:
        """The column that is read as a conversation if it holds one."""
        if self._mapping.input:
            return None if self._fields else self._mapping.input
        if column := next(filter(row.column, CHAT_COLUMNS), None):
            return column
        raise InputError(
            f"{self._place}: tasks.input is missing; name the column that the model is to read. "
            f"The columns are {listed([name for name in row.columns if name.strip()])}."
        )

    def _texts(self, row: Row, column: str | None) -> tuple[str, str | None, str]:
        """The row's input, its answer if the list has answers, and its system prompt."""
        text, chat = _read_input(row, self._mapping.input or "", column)
        return text, self._answer(row, chat), chat.system if chat else ""

    def _answer(self, row: Row, chat: Chat | None) -> str | None:
        if not (name := self._mapping.answer):
            return (chat.reply or None) if chat else None
        cell = row.get(name)
        if said := read_chat(cell, row.place):
            return said.reply
        if isinstance(cell, list) and len(cell) > 1:
            raise InputError(
                f"{row.place}: {name} holds {len(cell)} answers, and a task has one. "
                f"To take the first, write `answer: {name}.0`"
            )
        return row.text(f"{name}.0" if isinstance(cell, list) else name).strip()

    def _flaw(self, example: Example) -> str:
        if not example.input:
            return "an empty input"
        if example.answer == "":
            return "an empty answer"
        texts = (example.system + example.input, example.answer or "")
        if max(map(len, texts)) > MAX_INSTRUCTION_CHARS:
            return f"text of over {MAX_INSTRUCTION_CHARS:,} characters"
        if "\0" in (text := "".join(texts)) or (not text.isascii() and encodable(text) != text):
            return "a NUL or half of a surrogate pair"
        return ""

    def _refuse_columns_in_instruction(self) -> None:
        instruction = self._mapping.instruction or ""
        for name in (instruction, *_FIELD.findall(instruction)):
            if name and column_key(name) in self._columns:
                raise InputError(
                    f"{self._place}: tasks.instruction is the same text for all rows, so it cannot "
                    f'take the column {quoted(name)}. Put "{{{name}}}" in tasks.input.'
                )


def input_columns(template: str) -> list[str]:
    """Those that a `tasks.input` reads."""
    return _fields(template) or ([template] if template else [])


def require_input_columns(columns: tuple[str, ...], template: str, place: str) -> None:
    has_chat = len(lacking(columns, CHAT_COLUMNS)) < len(CHAT_COLUMNS)
    needed = input_columns(template) or ([] if has_chat else CHAT_COLUMNS[:1])
    if missing := lacking(columns, needed):
        raise MissingColumnError(place, missing[0], columns)


def input_of(row: Row, template: str, instruction: str) -> str:
    """A new row's input, as it would have been had the row been in the list."""
    column = template or next(filter(row.column, CHAT_COLUMNS), CHAT_COLUMNS[0])
    text, chat = _read_input(row, template, None if _fields(template) else column)
    return chat_input(chat, instruction) if chat else text


def chat_input(chat: Chat, instruction: str) -> str:
    """A system prompt that all the list's rows had is in the instruction already."""
    shared = f"{instruction}\n\n".startswith(f"{chat.system}\n\n")
    text = trimmed(chat.input)
    return text if shared or not (chat.system and text) else f"{chat.system}\n\n{text}"


def trimmed(text: str) -> str:
    """Indentation stays, as code needs it."""
    return text.rstrip().lstrip("\r\n")


def _fields(template: str) -> list[str]:
    return [name for name in _FIELD.findall(template) if name]


def _read_input(row: Row, template: str, column: str | None) -> tuple[str, Chat | None]:
    """From `column`, which may hold a conversation, or else by the template."""
    chat = read_chat(row.get(column), row.place) if column else None
    if chat:
        text = chat.input
    elif column:
        text = row.text(column)
    elif any(row.text(name).strip() for name in _fields(template)):
        text = _FIELD.sub(lambda part: row.text(part[1]) if part[1] else part[0][0], template)
    else:
        text = ""
    return trimmed(text), chat


def _split(row: Row) -> Split | None:
    name = row.text("split").strip()
    if name and name.lower() not in SPLIT_NAMES:
        raise InputError(
            f"{row.place}: split must be train, holdout or test, not {quoted(name)}. If the column "
            "means something else, write `from: {train: FILE}`"
        )
    return SPLIT_NAMES.get(name.lower())
