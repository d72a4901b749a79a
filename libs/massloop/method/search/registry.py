"""The search strategies, by the names that `search.strategy` gives them."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import cast

from massloop.errors import InputError
from massloop.method.search.incumbent import Incumbent
from massloop.method.search.pooled import Pooled
from massloop.method.search.race import Race
from massloop.method.search.staged import Staged
from massloop.method.search.strategy import Strategy

ENTRY_POINTS = "massloop.strategies"
BUILT_IN: dict[str, Strategy] = {
    "pooled": Pooled(),
    "race": Race(),
    "staged": Staged(),
    "incumbent": Incumbent(),
}


@cache
def installed() -> dict[str, EntryPoint]:
    """Not loaded yet, so that a broken one harms only the runs that name it."""
    return {entry.name: entry for entry in entry_points(group=ENTRY_POINTS)}


@cache
def strategy_named(name: str) -> Strategy:
    if name in BUILT_IN:
        return BUILT_IN[name]
    if name not in installed():
        choices = ", ".join(sorted({*BUILT_IN, *installed()}))
        raise InputError(
            f"search.strategy is {name}, which is not installed here; those that are: {choices}"
        )
    try:
        return cast(Strategy, installed()[name].load()())
    except Exception as error:
        raise InputError(
            f"search.strategy is {name}, which does not load here ({error!r}); mend its package"
        ) from error


def lacking(name: str) -> str:
    """Why this process cannot follow a strategy, or an empty string."""
    try:
        strategy_named(name)
    except InputError as error:
        return str(error)
    return ""
