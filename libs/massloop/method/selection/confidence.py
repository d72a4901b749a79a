"""Which of a cycle's rows are sure enough to train on.

The surest rows overall are mostly those of one or two easy answers, and a model that is trained on
them gives those to everything. So each answer keeps its own surest rows.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

_COMMONEST = 2
"""No answer keeps more than this many times an even share of the rows."""


class Row(NamedTuple):
    id: str
    confidence: float
    choice: int
    """0 for an answer that is free."""


def least_sure(rows: Iterable[Row], share: float) -> list[str]:
    """The ids of those to leave out, so that about `share` of each answer's rows stay."""
    groups = defaultdict[int, list[Row]](list)
    for row in sorted(rows, key=lambda row: (-row.confidence, row.id)):
        groups[row.choice].append(row)
    total, dropped = sum(map(len, groups.values())), []
    for choice, group in groups.items() if share < 1 else ():
        kept = math.ceil(share * min(len(group), _COMMONEST * total / len(groups)))
        # Agreement has few values, and cannot tell rows apart that have the same.
        cut = math.inf if choice else group[kept - 1].confidence
        dropped += [row.id for row in group[kept:] if row.confidence < cut]
    return sorted(dropped)
