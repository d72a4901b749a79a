"""What a run's model calls are for, and rules of thumb for their size and time.

The figures were fitted on lists of examples. A run replaces each with its own mean once it has one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from massloop.domain.settings import Settings

Activity = Literal[
    "baseline", "search", "proposal", "search_verdict", "collection", "verdict", "measurement"
]
"""`baseline` measures generation 0, and `measurement` a later one."""
ACTIVITIES: tuple[Activity, ...] = get_args(Activity)
SEARCHING: tuple[Activity, ...] = ("search", "proposal", "search_verdict")
Workload = Mapping[Activity, float]
"""How many episodes, verdicts or proposals."""

_VERDICT, _PROPOSAL = (120, 60), (500, 150)
"""The tokens of their own prompts, and of their answers."""
_EXAMPLES_IN_PROPOSAL = 8
_CALL, _READING = 30, 50
"""A call takes as long as writing this many more tokens, and so many are read for one written."""


class Size(NamedTuple):
    """Tokens."""

    input: float
    output: float


@dataclass(frozen=True)
class Amount:
    tokens: float = 0
    cost: float = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.tokens + other.tokens, self.cost + other.cost)

    def __mul__(self, times: float) -> "Amount":
        return Amount(self.tokens * times, self.cost * times)


def likely_sizes(
    settings: Settings, bare: Size, example: float, exemplars: float, calls: float = 1
) -> dict[Activity, Size]:
    """From an episode with no workflow, and the tokens of one row with its answer."""
    best = Size(calls * (bare.input + exemplars * example), calls * bare.output)
    orders, read = 1 + settings.judge.both_orders, bare.input + 2 * bare.output
    # A model that reasons at length does so in every part.
    judging = min(_VERDICT[1] + bare.output, settings.judge.max_tokens)
    proposing = min(_PROPOSAL[1] + bare.output, settings.search.max_tokens)
    verdict = Size(orders * (_VERDICT[0] + read), orders * judging)
    return {
        "baseline": bare,
        "search": Size((calls * bare.input + best.input) / 2, best.output),
        "proposal": Size(_PROPOSAL[0] + read + _EXAMPLES_IN_PROPOSAL * example, proposing),
        "search_verdict": verdict,
        "collection": best,
        "verdict": verdict,
        # Trained weights are measured with no workflow.
        "measurement": bare if settings.training.enabled else best,
    }


def amount_of(settings: Settings, key: str, size: Size) -> Amount:
    """`key` is that of a model in `settings.models`."""
    prices = settings.models[key].prices
    return Amount(size.input + size.output, prices.of(*size) if prices else 0)


def total(settings: Settings, work: Workload, sizes: Mapping[Activity, Size]) -> Amount:
    amounts = (
        amount_of(settings, _model_for(settings, activity), sizes[activity]) * count
        for activity, count in work.items()
    )
    return sum(amounts, Amount())


def duration(settings: Settings, work: Workload, sizes: Mapping[Activity, Size]) -> float:
    """In no unit: only the ratio of two tells anything."""
    # The rest of a search waits for a proposal, while other work fills every slot.
    alone = max(settings.executors.slots / 2, 1)
    return sum(
        count
        * (_CALL + sizes[activity].input / _READING + sizes[activity].output)
        * (alone if activity == "proposal" else 1)
        for activity, count in work.items()
    )


def _model_for(settings: Settings, activity: Activity) -> str:
    if activity == "proposal":
        return settings.key_of("optimizer")
    if activity in ("search_verdict", "verdict"):
        return settings.key_of("evaluator")
    if activity in ("baseline", "measurement") and settings.training.enabled:
        return "model"
    return settings.key_of("executor")
