"""A document before it has types, read from YAML: text, lists and mappings, each with its place.

No value is typed here. PyYAML's own typing reads `no` as false, `010` as 8 and `1e-4` as text, so
`binding` types each value by the field that it fills.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import yaml

from massloop.errors import InputError
from massloop.project.text import no_break_space, quoted, read_text

Value: TypeAlias = "str | list[Node] | dict[str, Node] | None"
MAX_DEPTH = 64
MAX_EXPANDED_CHARS = 2_000_000
_CHARS_PER_VALUE = 10
_NULLS = ("", "~", "null", "Null", "NULL")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True, slots=True)
class Node:
    value: Value
    place: str
    """For messages: `file:line`, or the flag that set it."""
    bare: bool = False
    """Written without quotes, so that in free-form JSON it may be a number or a boolean."""

    def get(self, key: str | int) -> "Node | None":
        if isinstance(self.value, dict):
            return self.value.get(str(key))
        if isinstance(self.value, list) and isinstance(key, int) and key < len(self.value):
            return self.value[key]
        return None


def node_of(data: object, place: str) -> Node:
    """Parsed JSON or TOML as nodes."""
    if isinstance(data, dict):
        return Node({key: node_of(item, place) for key, item in data.items()}, place)
    if isinstance(data, list):
        return Node([node_of(item, place) for item in data], place)
    if isinstance(data, int | float):
        return Node(json.dumps(data), place, bare=True)
    return Node(None if data is None else str(data), place)


def laid_over(under: Node, over: Node) -> Node:
    """`over`, with the keys that it lacks taken from `under`. An empty section lacks them all."""
    if not isinstance(under.value, dict) or not isinstance(over.value, dict | None):
        return over
    merged = dict(under.value)
    for key, node in (over.value or {}).items():
        merged[key] = laid_over(merged[key], node) if key in merged else node
    return Node(merged, over.place)


def read_yaml(path: Path) -> Node:
    node = parse_yaml(read_text(path), lambda line: f"{path}:{line}")
    if node.value is None:
        raise InputError(f"{path} is empty; fill it in")
    return node


def parse_yaml(text: str, place: Callable[[int], str]) -> Node:
    """The one document in `text`. `place` names a line for messages."""
    try:
        documents = _Composer(yaml.parse(text, _Loader), place).documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):  # libyaml's limit, met as it looks ahead.
            raise _too_deep(place(line)) from None
        began = error.context_mark.line + 1 if error.context_mark else line
        context = f", {error.context} from line {began}" if began != line else ""
        if "\t" in "".join(text.split("\n")[line - 1 : line]):
            fix = "Use spaces in place of tabs."
        else:
            fix = "Check the indentation, and put single quotes round text with : # [ { or \\."
        cause = f"not valid YAML: {error.problem}{context}"
        raise InputError(f"{place(line)}: {cause}. {no_break_space(text, line) or fix}") from None
    except (yaml.YAMLError, UnicodeEncodeError):
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, found.start()) + 1 if found else 1
        raise InputError(f"{place(line)}: a control character is in the text; remove it") from None
    if len(documents) > 1:
        raise InputError(f"{documents[1].place}: a second YAML document starts; remove the ---")
    return documents[0] if documents else Node(None, place(1))


class _Composer:
    """Works from the parser's events, so that a limit stops it before anything large is built."""

    def __init__(self, events: Iterator[yaml.Event], place: Callable[[int], str]) -> None:
        self._events = events
        self._place = place
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._chars = 0
        self._deepest = 0

    def documents(self) -> list[Node]:
        found = [self._node(e, 1) for e in self._events if isinstance(e, yaml.NodeEvent)]
        return [node for node in found if node.value is not None]

    def _node(self, event: yaml.NodeEvent, depth: int) -> Node:
        place = self._place(event.start_mark.line + 1 if event.start_mark else 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise InputError(
                    f"{place}: the alias *{event.anchor} has no finished anchor before it. "
                    "If it is text, put quotes round it."
                )
            node, chars, height = self._anchors[event.anchor]
            self._count(chars, depth + height, place)
            return node
        if tag := getattr(event, "tag", None):
            raise InputError(
                f"{place}: the YAML tag {quoted(tag)} is not supported. "
                "If the text starts with !, put quotes round it."
            )
        chars_before, deepest_before, self._deepest = self._chars, self._deepest, depth
        self._count(_CHARS_PER_VALUE + len(getattr(event, "value", "")), depth, place)
        if isinstance(event, yaml.ScalarEvent):
            if "\0" in event.value:
                raise InputError(f"{place}: in double quotes \\0 is a NUL; use single quotes")
            bare = not event.style
            node = Node(None if bare and event.value in _NULLS else event.value, place, bare)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self._children(depth)), place)
        else:
            node = Node(_mapping(self._children(depth)), place)
        if event.anchor:
            self._anchors[event.anchor] = (node, self._chars - chars_before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while isinstance(event := next(self._events), yaml.NodeEvent):
            yield self._node(event, depth + 1)

    def _count(self, chars: int, depth: int, place: str) -> None:
        self._chars += chars
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise _too_deep(place)
        if self._chars > MAX_EXPANDED_CHARS:
            raise InputError(
                f"{place}: with its aliases written out, the YAML is over "
                f"{MAX_EXPANDED_CHARS:,} characters; make it smaller"
            )


def _too_deep(place: str) -> InputError:
    return InputError(f"{place}: the YAML nests over {MAX_DEPTH} deep; flatten it")


def _mapping(children: Iterator[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    for key in children:
        if not isinstance(key.value, str):
            raise InputError(f"{key.place}: a key must be text; put quotes round it")
        if key.value in own:
            raise InputError(
                f"{key.place}: the key {quoted(key.value)} is repeated from "
                f"{own[key.value].place}; keep one"
            )
        own[key.value] = replace(next(children), place=key.place)
    if merge := own.pop("<<", None):
        for source in merge.value if isinstance(merge.value, list) else [merge]:
            if not isinstance(source.value, dict):
                raise InputError(f"{merge.place}: << takes a mapping's alias, as in <<: *base")
            own = {**source.value, **own}
    return own
