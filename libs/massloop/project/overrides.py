"""`--set KEY=VALUE`: a dotted key and a YAML value."""

from collections.abc import Sequence

from massloop.errors import InputError
from massloop.project.nodes import MAX_DEPTH, Node, parse_yaml
from massloop.project.text import quoted


def with_overrides(root: Node, overrides: Sequence[str]) -> Node:
    for override in overrides:
        root = _with_override(root, override)
    return root


def _with_override(root: Node, override: str) -> Node:
    key, equals, text = override.partition("=")
    path = key.strip().split(".")
    if not equals or not all(path) or len(path) > MAX_DEPTH:
        raise InputError(f"--set {quoted(key)}: write KEY=VALUE, as in --set episode.max_turns=8")
    # The value is left out of messages, as it may be a key pasted by mistake.
    place = f"--set {key.strip()}"
    value = parse_yaml(text, lambda _: place)
    if text.lstrip().startswith("#") or (value.bare and "#" in text.replace(str(value.value), "")):
        raise InputError(f"{place}: YAML reads what follows # as a comment; put quotes round it")
    for part in reversed(path):
        value = Node({part: value}, place)
    return _replaced(root, value)


def _replaced(old: Node | None, new: Node) -> Node:
    """A mapping changes the keys that it names. Any other value, or `{}`, replaces the old."""
    if old and isinstance(old.value, dict) and isinstance(new.value, dict) and new.value:
        changed = {key: _replaced(old.get(key), node) for key, node in new.value.items()}
        return Node(old.value | changed, f"{old.place} with {new.place}")
    return new
