"""Adaptive ranking against the ring: python -m benchmarks.ranking [--trials N] [--development]

It drives the selector's own `select`. An episode's quality is normal with a standard deviation of
2 logits. In one trial every schedule has the same episodes, and gets the same answer to the same
pair in the same order. Regret is the mean quality of the best episodes less that of those kept.
"""

import argparse
import random
from collections.abc import Callable
from dataclasses import dataclass
from math import exp, log, sqrt
from statistics import fmean, stdev

from massloop.method.selection.ranking import select
from massloop.v1.results_pb2 import (
    WINNER_A,
    WINNER_B,
    WINNER_TIE,
    EpisodesRanked,
    PairsChosen,
    Winner,
)
from massloop.v1.work_pb2 import Comparison, SelectionWork

EPISODES = 18
BIAS = 0.5
BUDGETS = (27, 54)

Judge = Callable[[float, random.Random], tuple[Winner.ValueType, float]]
"""From A's lead in quality to a verdict's winner and preference."""


def perceived(lead: float, dice: random.Random) -> float:
    """Above zero with the logistic of the lead."""
    draw = dice.random()
    return lead + log(draw / (1 - draw))


def usual(lead: float, dice: random.Random) -> tuple[Winner.ValueType, float]:
    return (WINNER_A, 1.0) if perceived(lead + BIAS, dice) > 0 else (WINNER_B, 0.0)


def often_wrong(lead: float, dice: random.Random) -> tuple[Winner.ValueType, float]:
    """Half of its verdicts ignore the episodes."""
    return usual(lead if dice.random() < 0.5 else 0, dice)


def hesitant(lead: float, dice: random.Random) -> tuple[Winner.ValueType, float]:
    """A tie, unless it perceives a gap of over 2 logits."""
    seen = perceived(lead + BIAS, dice)
    return (WINNER_TIE, 0.5) if abs(seen) < 2 else (WINNER_A, 1.0) if seen > 0 else (WINNER_B, 0.0)


def timid(lead: float, dice: random.Random) -> tuple[Winner.ValueType, float]:
    """It perceives the same gap in both orders, and its probabilities show a fifth of it."""
    seen = 0.2 * perceived(lead, dice)
    preference = round(fmean(1 / (1 + exp(-seen - lean)) for lean in (BIAS, -BIAS)), 6)
    if abs(preference - 0.5) <= 0.02:
        return WINNER_TIE, preference
    return WINNER_A if preference > 0.5 else WINNER_B, preference


@dataclass(frozen=True)
class Scenario:
    judge: Judge = usual
    keep: int = 15
    both_orders: bool = False
    trials: int = 400


SCENARIOS = {
    "usual": Scenario(trials=2_000),
    "often-wrong": Scenario(often_wrong),
    "many-ties": Scenario(hesitant),
    "keep-4": Scenario(keep=4),
    "timid-probabilities": Scenario(timid, both_orders=True),
}


@dataclass(frozen=True)
class Outcome:
    regret: float
    work: SelectionWork
    ranked: EpisodesRanked
    covered: float
    """The share of episodes whose quality is within 1.96 uncertainties of their strength."""


def trial(scenario: Scenario, seed: str, verdicts: int | None, unjudged: bool = False) -> Outcome:
    """With no `verdicts`, the ring."""
    dice = random.Random(seed)
    quality = {f"collect-{number}": dice.gauss(0, 2) for number in range(1, EPISODES + 1)}
    work = SelectionWork(
        episodes=quality,
        keep=scenario.keep,
        opponents=6,
        adaptive=verdicts is not None,
        verdicts=verdicts or 0,
        unjudged=unjudged,
        both_orders=scenario.both_orders,
    )
    while isinstance(answer := select(work), PairsChosen):
        for pair in answer.pairs:
            mood = random.Random(f"{seed} {pair.a} {pair.b}")
            winner, preference = scenario.judge(quality[pair.a] - quality[pair.b], mood)
            work.comparisons.append(Comparison(pair=pair, winner=winner, preference=preference))
        work.round, work.spent = work.round + 1, work.spent + len(answer.pairs)
    best = sorted(quality.values())[-scenario.keep :]
    regret = fmean(best) - fmean(quality[episode] for episode in answer.train)
    mean = fmean(quality.values())
    covered = fmean(
        abs(quality[each.episode] - mean - each.strength) <= 1.96 * each.uncertainty
        for each in answer.standings
    )
    return Outcome(regret, work, answer, covered)


def margin(values: list[float]) -> float:
    """Half the width of a 95% interval of their mean."""
    return 1.96 * stdev(values) / sqrt(len(values))


def summary(outcomes: list[Outcome], ring: list[Outcome]) -> str:
    regrets, theirs = [each.regret for each in outcomes], [each.regret for each in ring]
    ratio = fmean(regrets) / fmean(theirs)
    # The interval of a ratio of paired means, by the delta method.
    spread = margin([own - ratio * other for own, other in zip(regrets, theirs, strict=True)])
    line = (
        f"regret {fmean(regrets):.3f} ± {margin(regrets):.3f}, "
        f"{ratio:.2f} ± {spread / fmean(theirs):.2f} of the ring's, "
        f"{max(each.work.spent for each in outcomes)} verdicts in "
        f"{max(each.work.round for each in outcomes)} rounds"
    )
    if outcomes[0].work.adaptive and not outcomes[0].work.unjudged:
        line += f", {fmean(each.covered for each in outcomes):.0%} covered"
    if outcomes[0].ranked.HasField("position_bias"):
        biases = [each.ranked.position_bias for each in outcomes]
        line += f", bias {fmean(biases):.2f} (sd {stdev(biases):.2f})"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, help="for each scenario")
    parser.add_argument("--development", action="store_true", help="use the seeds for tuning")
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    arguments = parser.parse_args()
    family = "development" if arguments.development else "reported"
    for name in arguments.scenario or SCENARIOS:
        scenario = SCENARIOS[name]
        seeds = [f"{family} {number}" for number in range(arguments.trials or scenario.trials)]
        ring = [trial(scenario, seed, None) for seed in seeds]
        unjudged = [trial(scenario, seed, None, unjudged=True) for seed in seeds]
        print(f"{name}: {len(seeds)} trials, 95% intervals")
        print(f"  unjudged  {summary(unjudged, ring)}\n  ring      {summary(ring, ring)}")
        for verdicts in BUDGETS:
            adaptive = [trial(scenario, seed, verdicts) for seed in seeds]
            print(f"  adaptive  {summary(adaptive, ring)}", flush=True)


if __name__ == "__main__":
    main()
