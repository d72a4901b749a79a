"""The search strategies, by the names that `search.strategy` gives them."""

from functools import cache
from importlib.metadata import entry_points

from massloop.core.strategies.incumbent import Incumbent
from massloop.core.strategies.pooled import Pooled
from massloop.core.strategies.staged import Staged
from massloop.core.strategy import Strategy

ENTRY_POINTS = "massloop.strategies"
BUILT_IN: dict[str, Strategy] = {"pooled": Pooled(), "staged": Staged(), "incumbent": Incumbent()}


@cache
def installed() -> dict[str, Strategy]:
    return {entry.name: entry.load()() for entry in entry_points(group=ENTRY_POINTS)} | BUILT_IN


def strategy_named(name: str) -> Strategy:
    return BUILT_IN.get(name) or installed()[name]


def lacking(name: str) -> str:
    """Why this process cannot follow a strategy, or an empty string."""
    if name in BUILT_IN or name in installed():
        return ""
    choices = ", ".join(sorted(installed()))
    return f"search.strategy is {name}, which is not installed here; those that are: {choices}"
