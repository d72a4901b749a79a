"""How much more of a shared search its run's budget is likely to pay for.

It goes by the search's own results alone, so that the order of other work changes nothing. The
budget itself is held in `funds.py`, which may close a search in the middle of a round.
"""

import math

from massloop.domain.workload import Size, amount_of
from massloop.method.search.scoring import Scored
from massloop.method.task_cycle import TaskCycle

_USABLE = 0.9
"""The rest goes on attempts that are repeated, and on room for the last calls."""
_MEASURING = 2.3
"""Each held-out task is done before and after, with something to spare."""


def mean_size(scored: Scored) -> Size:
    read, written = zip(*(each.rollout.tokens for each in scored.counted), strict=True)
    return Size(sum(read) / len(read), sum(written) / len(written))


def affordable_episodes(cycle: TaskCycle, like: Scored) -> float:
    """Of the size of these, once the held-out tasks have been done at that size."""
    settings, key = cycle.settings, cycle.settings.key_of("executor")
    used = cycle.track.tokens.values()
    spent = amount_of(settings, key, Size(sum(r for r, _ in used), sum(w for _, w in used)))
    each = amount_of(settings, key, mean_size(like))
    limits = (
        (settings.budget.tokens, spent.tokens, each.tokens),
        (settings.budget.cost, spent.cost, each.cost),
    )
    left = min(
        ((_USABLE * most - gone) / one for most, gone, one in limits if most and one),
        default=math.inf,
    )
    return left - _MEASURING * sum(task.split != "train" for task in cycle.generation.tasks)
