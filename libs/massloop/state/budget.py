"""The limits on what a run may spend, and on how long it may go on failing."""

from collections.abc import Mapping

from massloop.domain.settings import Settings
from massloop.domain.workload import Amount
from massloop.state.run import Run
from massloop.state.work import Tokens

_MS_PER_HOUR = 3_600_000
_ROUNDING = 1e-9


def cost_of(settings: Settings, used: Mapping[str, Tokens]) -> float | None:
    """Dollars for tokens by the keys of `settings.models`, such as a run's `by_model`.

    None if no model has prices. Beside one that has, a model without them is free.
    """
    prices = {key: model.prices for key, model in settings.models.items() if model.prices}
    if not prices:
        return None
    return sum(
        prices[key].billed(one.input, one.output, one.cached, one.cache_write)
        for key, one in used.items()
        if key in prices
    )


def spent(run: Run) -> Amount:
    return Amount(run.tokens_spent, cost_of(run.settings, run.by_model) or 0)


def reserved_cost(run: Run) -> float:
    return sum(held.reserved_cost for held in run.running.values())


def covers(run: Run, tokens: int, cost: float = 0) -> bool:
    """Whether work that holds so many more tokens and dollars may be handed out."""
    budget, state = run.settings.budget, run.state
    if tokens and budget.cost:
        promised = spent(run).cost + reserved_cost(run) + cost
        if promised > budget.cost * (1 + _ROUNDING):
            return False
    if tokens:
        if (limit := budget.tokens) and run.tokens_spent + run.reserved + tokens > limit:
            return False
        limit = state.terms.limits.tokens
        if limit and state.tokens_spent + state.reserved + tokens > limit:
            return False
    return budget.hours is None or not out_of_time(run)


def out_of_time(run: Run) -> bool:
    return seconds_left(run) == 0


def seconds_left(run: Run) -> float | None:
    """Of `budget.hours`, as of the run's latest event."""
    hours = run.settings.budget.hours
    return None if hours is None else max(hours * _MS_PER_HOUR - run.running_ms, 0) / 1000


def failure(run: Run) -> str:
    """How the run has passed its `limits`, or an empty string."""
    if run.fatal:
        return run.fatal
    limits = run.settings.limits
    for service, streak in run.streaks.items():
        if streak.faults >= limits.failures_in_a_row:
            return f"the {service} failed {streak.faults} times in a row, last: {streak.detail}"
        seconds = (streak.last_ms - streak.outage_since_ms) / 1000
        if streak.outages and seconds >= limits.outage_seconds:
            return f"the {service} waited out an outage for {seconds:.0f} s: {streak.detail}"
    return ""
