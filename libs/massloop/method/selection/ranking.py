"""Rank a task's episodes: in adaptive rounds, or by the paper's ring tournament."""

import math
from collections.abc import Sequence

from massloop.domain.documents import derive_seed
from massloop.method.selection.pairing import choose_pairs
from massloop.method.selection.strengths import Game, fit_strengths
from massloop.method.version import selector_version
from massloop.v1.results_pb2 import (
    WINNER_A,
    WINNER_B,
    EpisodesRanked,
    Pair,
    PairsChosen,
    Standing,
)
from massloop.v1.work_pb2 import Comparison, SelectionWork

MAX_ROUNDS = 6
MIN_PAIRS = 3
PRIOR = 0.5
"""In the ring, each episode starts with this many wins and losses against one of strength zero."""


def select(work: SelectionWork) -> PairsChosen | EpisodesRanked:
    """The next round's pairs, or the ranking. Nothing is bought if every episode will be kept."""
    answer = _select(work)
    answer.method = selector_version()
    return answer


def _select(work: SelectionWork) -> PairsChosen | EpisodesRanked:
    contested = len(work.episodes) > work.keep and not work.unjudged
    comparisons = () if work.unjudged else work.comparisons
    if work.adaptive:
        return _adaptive(work, comparisons, contested)
    if work.round == 0 and contested:
        return PairsChosen(pairs=ring(work.episodes, work.opponents))
    strengths = bradley_terry(work.episodes, comparisons)
    return _ranked(work, [Standing(episode=e, strength=strengths[e]) for e in work.episodes])


def _ranked(work: SelectionWork, standings: Sequence[Standing]) -> EpisodesRanked:
    standings = sorted(standings, key=lambda standing: (-standing.strength, standing.episode))
    order = [standing.episode for standing in standings]
    return EpisodesRanked(
        standings=standings,
        train=order[: work.keep],
        validation=order[work.keep : work.keep + work.validation],
    )


def _adaptive(
    work: SelectionWork, comparisons: Sequence[Comparison], contested: bool
) -> PairsChosen | EpisodesRanked:
    # Equally good pairs are taken in this order, so that one whose verdict was invalid is not
    # asked for again and again.
    episodes = sorted(work.episodes, key=lambda episode: derive_seed(work.round, episode))
    numbers = {episode: number for number, episode in enumerate(episodes)}
    games = [Game(numbers[each.pair.a], numbers[each.pair.b], _share(each)) for each in comparisons]
    fit = fit_strengths(len(episodes), games, biased=not work.both_orders)

    size = _round_size(work) if contested else 0
    if size and (pairs := choose_pairs(fit, games, work.keep, size, work.both_orders)):
        return PairsChosen(pairs=[Pair(a=episodes[a], b=episodes[b]) for a, b in pairs])

    standings = [
        Standing(
            episode=episode,
            strength=_rounded(fit.strengths[number]),
            uncertainty=_rounded(math.sqrt(max(fit.covariance[number][number], 0))),
        )
        for episode, number in numbers.items()
    ]
    ranked = _ranked(work, standings)
    if games and not work.both_orders:
        ranked.position_bias = _rounded(fit.bias)
    return ranked


def _round_size(work: SelectionWork) -> int:
    """First enough for each episode to be seen once; then an even share of what is left."""
    left = work.verdicts - work.spent
    if left <= 0 or work.round >= MAX_ROUNDS:
        return 0
    everyone = math.ceil(len(work.episodes) / 2) if work.round == 0 else 0
    return min(max(math.ceil(left / (MAX_ROUNDS - work.round)), everyone, MIN_PAIRS), left)


def _share(comparison: Comparison) -> float:
    """A's part of the win: the judge's probability, where it gave one."""
    if 0 < comparison.preference < 1:
        return comparison.preference
    return {WINNER_A: 1.0, WINNER_B: 0.0}.get(comparison.winner, 0.5)


def _rounded(value: float) -> float:
    return round(value, 6) + 0.0


def ring(episodes: Sequence[str], opponents: int) -> list[Pair]:
    """Each episode meets its nearest neighbours on both sides once, as A for those that follow."""
    pairs: dict[frozenset[str], Pair] = {}
    for distance in range(1, opponents // 2 + 1):
        for place, a in enumerate(episodes):
            b = episodes[(place + distance) % len(episodes)]
            if a != b:
                pairs.setdefault(frozenset((a, b)), Pair(a=a, b=b))
    return list(pairs.values())


def bradley_terry(episodes: Sequence[str], comparisons: Sequence[Comparison]) -> dict[str, float]:
    """Strengths in logits, by the iteration of Newman (2023). A tie is half a win for each side.

    The steps use only the four exactly rounded operations, so every CPU takes the same ones.
    """
    met: dict[str, list[tuple[str, float]]] = {episode: [] for episode in episodes}
    for comparison in comparisons:
        a, b = comparison.pair.a, comparison.pair.b
        share = {WINNER_A: 1.0, WINNER_B: 0.0}.get(comparison.winner, 0.5)
        met[a].append((b, share))
        met[b].append((a, 1 - share))

    odds = dict.fromkeys(episodes, 1.0)
    for _ in range(10_000):
        moved = False
        for episode, own in odds.items():
            won = lost = PRIOR / (own + 1)
            for other, share in met[episode]:
                weight = 1 / (own + odds[other])
                won += share * odds[other] * weight
                lost += (1 - share) * weight
            odds[episode] = new = won / lost
            moved = moved or abs(new / own - 1) >= 1e-11
        if not moved:
            break
    return {episode: round(math.log(value), 6) + 0.0 for episode, value in odds.items()}
