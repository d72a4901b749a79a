"""What differs between two workflows, part by part."""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

import yaml

from massloop.domain.documents import Document
from massloop.domain.workflow import Workflow

Mark = Literal["", "added", "removed", "changed"]
_MOST_LINES_COMPARED = 2_000


class Part(NamedTuple):
    agent: str
    """Empty for a part of the team as a whole."""
    name: str
    mark: Mark
    lines: list[tuple[Mark, str]]


def mark_of(before: object, after: object) -> Mark:
    if before == after:
        return ""
    return "changed" if before and after else "added" if after else "removed"


def as_yaml(value: object) -> str:
    if isinstance(value, Document):
        value = value.model_dump(mode="json", exclude_defaults=True) or None
    if value is None or isinstance(value, str):
        return value or ""
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=100).rstrip()


def parts_of(before: Workflow | None, after: Workflow) -> list[Part]:
    """Every field of either, so that nothing which an approval covers goes unshown."""
    old, new = dict(_texts(before)) if before else {}, dict(_texts(after))
    agents = list(dict.fromkeys(agent for agent, _ in (*new, *old)))
    parts = []
    for key in sorted(new | old, key=lambda key: agents.index(key[0])):
        was, now = old.get(key, ""), new.get(key, "")
        parts.append(Part(*key, mark_of(was, now), list(_lines(was, now))))
    return parts


def _texts(workflow: Workflow) -> Iterator[tuple[tuple[str, str], str]]:
    fields = workflow.model_dump(mode="json", exclude_defaults=True)
    agents = fields.pop("agents")
    yield ("", "agents"), "\n".join(agent["id"] for agent in agents)
    if hops := fields.pop("hops", None):
        lines = (
            f"{hop.pop('from')} → {hop.pop('to')} {json.dumps(hop) if hop else ''}" for hop in hops
        )
        yield ("", "hops"), "\n".join(map(str.rstrip, lines))
    yield from ((("", name), as_yaml(value)) for name, value in fields.items())
    for agent in agents:
        for name, value in agent.items():
            if name != "id":
                yield (agent["id"], name), as_yaml(value)


def _lines(before: str, after: str) -> Iterator[tuple[Mark, str]]:
    old, new = (text.split("\n") if text else [] for text in (before, after))
    if old == new or len(old) + len(new) > _MOST_LINES_COMPARED:
        steps = [("equal" if old == new else "replace", 0, len(old), 0, len(new))]
    else:
        steps = [*SequenceMatcher(None, old, new).get_opcodes()]
    for verb, a, b, c, d in steps:
        if verb == "equal":
            yield from (("", line) for line in new[c:d])
        else:
            yield from (("removed", line) for line in old[a:b])
            yield from (("added", line) for line in new[c:d])
