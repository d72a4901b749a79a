import hashlib
from collections import Counter

import pytest

from massloop.adapters.log.port import MAX_RECORD_BYTES
from massloop.domain.documents import derive_seed
from massloop.method.selection.ranking import MAX_ROUNDS, select
from massloop.v1.results_pb2 import WINNER_A, WINNER_B, WINNER_TIE, Pair, PairsChosen
from massloop.v1.work_pb2 import Comparison, SelectionWork


def request(count=18, keep=15, verdicts=27, **more):
    episodes = [f"e{number:03}" for number in range(count)]
    return SelectionWork(episodes=episodes, keep=keep, adaptive=True, verdicts=verdicts, **more)


def fair(pair):
    """The higher number is the better episode."""
    return Comparison(pair=pair, winner=WINNER_A if pair.a > pair.b else WINNER_B)


def finished(work, judge=fair):
    """The ranking, and each round's pairs. A judge that returns None gave an invalid verdict."""
    rounds = []
    while isinstance(answer := select(work), PairsChosen):
        rounds.append([(pair.a, pair.b) for pair in answer.pairs])
        work.comparisons.extend(filter(None, map(judge, answer.pairs)))
        work.round, work.spent = work.round + 1, work.spent + len(answer.pairs)
        assert answer.pairs
        assert work.round <= MAX_ROUNDS
    return answer, rounds


@pytest.mark.parametrize("both_orders", [False, True])
def test_a_judge_that_never_errs_finds_the_best(both_orders):
    ranked, _ = finished(request(verdicts=54, validation=1, both_orders=both_orders))
    assert sorted(ranked.train) == [f"e{number:03}" for number in range(3, 18)]
    assert ranked.validation == ["e002"]
    assert ranked.HasField("position_bias") != both_orders


@pytest.mark.parametrize("count", [17, 18])
def test_the_first_round_sees_every_episode_and_later_ones_stay_near_the_cut(count):
    ranked, rounds = finished(request(count, count - 3, 54))
    assert len({episode for pair in rounds[0] for episode in pair}) == count
    seen = Counter(episode for pairs in rounds for pair in pairs for episode in pair)
    assert min(seen["e002"], seen["e003"]) > 2 * seen[f"e{count - 1:03}"]
    doubt = {standing.episode: standing.uncertainty for standing in ranked.standings}
    assert 0 < doubt["e003"] < doubt[f"e{count - 1:03}"] < 2


@pytest.mark.parametrize("judge", [fair, lambda pair: Comparison(pair=pair, winner=WINNER_TIE)])
@pytest.mark.parametrize("both_orders", [False, True])
@pytest.mark.parametrize(("count", "verdicts"), [(2, 9), (3, 5), (6, 99), (7, 1), (7, 11), (9, 0)])
def test_the_budget_is_spent_unless_pairs_run_out_and_none_is_repeated(
    count, verdicts, both_orders, judge
):
    _, rounds = finished(request(count, count // 2, verdicts, both_orders=both_orders), judge)
    asked = [frozenset(pair) if both_orders else pair for pairs in rounds for pair in pairs]
    possible = count * (count - 1) // (1 + both_orders)
    assert len(set(asked)) == len(asked) == min(verdicts, possible)


def test_it_ends_when_every_verdict_is_invalid():
    ranked, rounds = finished(request(), lambda _: None)
    assert sum(map(len, rounds)) == 27
    assert rounds[1] != rounds[2]
    assert ranked.train == request().episodes[:15]
    assert not ranked.HasField("position_bias")


def test_a_judge_that_always_says_a_is_called_biased_and_sets_nobody_far_apart():
    ranked, _ = finished(request(verdicts=54), lambda pair: Comparison(pair=pair, winner=WINNER_A))
    assert ranked.position_bias > 2
    assert all(abs(each.strength) < each.uncertainty for each in ranked.standings)


def test_a_sure_win_counts_for_more_than_a_narrow_one():
    narrow = Comparison(pair=Pair(a="e000", b="e001"), winner=WINNER_A, preference=0.6)
    sure = Comparison(pair=Pair(a="e002", b="e003"), winner=WINNER_B, preference=0.05)
    ranked = select(request(4, 3, 2, comparisons=[narrow, sure], spent=2, both_orders=True))
    assert [standing.episode for standing in ranked.standings] == ["e003", "e000", "e001", "e002"]


@pytest.mark.parametrize("adaptive", [False, True])
@pytest.mark.parametrize("earlier", [[], [fair(Pair(a="b", b="c"))]])
def test_with_a_judge_at_chance_nothing_is_bought_and_the_order_is_by_id(adaptive, earlier):
    work = SelectionWork(episodes="cab", keep=1, validation=1, opponents=2, verdicts=9)
    work.MergeFrom(SelectionWork(adaptive=adaptive, unjudged=True, comparisons=earlier))
    ranked = select(work)
    assert (ranked.train, ranked.validation) == (["a"], ["b"])


@pytest.mark.parametrize("count", [0, 1, 3])
def test_nothing_is_bought_when_every_episode_will_be_kept(count):
    assert len(select(request(count, keep=3)).train) == count


def test_the_largest_ranking_fits_an_event():
    names = [f"g999/{'t' * 64}/collect-{number}" for number in range(1, 257)]
    pairs = [Pair(a=names[n % 256], b=names[(n + 1 + n // 256) % 256]) for n in range(2_048)]
    comparisons = [Comparison(pair=pair, winner=WINNER_A, preference=0.6) for pair in pairs]
    work = SelectionWork(episodes=names, comparisons=comparisons)
    assert work.ByteSize() < MAX_RECORD_BYTES / 2


def test_the_answers_have_the_same_bytes_everywhere():
    """An audit on another machine computes a ranking again, and must get the same."""

    def erratic(pair):
        preference = derive_seed(0, pair.a, pair.b) % 1_000 / 1_000
        winner = WINNER_A if preference > 0.5 else WINNER_B
        return Comparison(pair=pair, winner=winner, preference=preference)

    ranked, rounds = finished(request(verdicts=54), erratic)
    ranked.ClearField("method")
    record = repr(rounds).encode() + ranked.SerializeToString(deterministic=True)
    assert hashlib.sha256(record).hexdigest()[:16] == "7207050e36fa31ed"
