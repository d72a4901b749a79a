"""A family of runs as a tree of generations: a row for each run, a column for each number."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from massloop_console.index.views import RunView

COLUMNS = 8
MAX_ROWS = 12
_LEFT, _TOP, _COLUMN, _ROW, _RADIUS = 215, 46, 116, 92, 17


class Dot(NamedTuple):
    run: str
    number: int
    status: str
    serving: bool
    diverged: bool
    x: int
    y: int


class Row(NamedTuple):
    run: RunView
    y: int


@dataclass(frozen=True)
class Lineage:
    rows: list[Row]
    dots: list[Dot]
    lines: list[tuple[str, bool]]
    """Each one's path, and whether it leads to a generation that no longer stands."""
    width: int
    height: int
    hidden: int
    """How many forks have no row."""


def _root(run: RunView) -> str:
    return next(iter(run.status.inherits), run.id)


def _family(run: RunView, runs: Iterable[RunView]) -> tuple[list[RunView], int]:
    family = [other for other in runs if _root(other) == _root(run)]
    nearest = sorted(family, key=lambda other: other.id not in (run.id, *run.status.inherits))
    shown = {other.id for other in nearest[:MAX_ROWS]} | {run.id}
    return [other for other in family if other.id in shown], len(family) - len(shown)


def lineage_of(run: RunView, runs: Mapping[str, RunView], numbers: range) -> Lineage:
    family, hidden = _family(run, runs.values())
    rows = {other.id: Row(other, _TOP + _ROW * n) for n, other in enumerate(family)}

    def place(owner: RunView, number: int) -> tuple[int, int]:
        while number < owner.own_from and (parent := [*owner.status.inherits][-1]) in rows:
            owner = runs[parent]
        # A parent on an earlier page is drawn as a line from the margin.
        return _LEFT + int(_COLUMN * max(number - numbers.start, -0.5)), rows[owner.id].y

    dots, lines = [], []
    for other in family:
        status = other.status
        for one in status.generations[max(other.own_from, numbers.start) : numbers.stop]:
            x, y = place(other, one.number)
            revoked = status.status == "revoked"
            word = "revoked" if revoked and one.number else one.status
            serving = one.number == status.serving and not revoked
            dots.append(Dot(other.id, one.number, word, serving, one.diverged, x, y))
            if one.parent is not None:
                gone = word in ("revoked", "rolled_back", "rejected", "abandoned")
                lines.append((_line(*place(other, one.parent), x, y), gone))
    width = max((dot.x for dot in dots), default=_LEFT) + _COLUMN // 2
    return Lineage(list(rows.values()), dots, lines, width, _ROW * len(rows) + 14, hidden)


def _line(x0: int, y0: int, x1: int, y1: int) -> str:
    if y0 == y1 and x1 - x0 > _COLUMN:
        return f"M{x0},{y0 - _RADIUS} C{x0 + 20},{y0 - 50} {x1 - 20},{y1 - 50} {x1},{y1 - _RADIUS}"
    turn = x0 + _COLUMN // 2
    end = x1 - _RADIUS
    return (
        f"M{x0 + _RADIUS},{y0} C{turn + 16},{y0} {turn - 16},{y1} "
        f"{min(x0 + _COLUMN - _RADIUS, end)},{y1} H{end}"
    )
