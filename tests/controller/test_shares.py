import random
from collections import Counter

import pytest

from massloop.state.work import SUSPECT_DEATHS
from massloop_controller.shares import Bid, Room, share


def shares(bids, rooms):
    return Counter(grant.bid for grant in share(bids, rooms))


def test_a_newcomer_gets_every_free_slot_until_it_has_its_share():
    bids = [Bid("a", [0] * 100, 8, {"x": 5}), Bid("b", [0] * 100, 8)]
    assert shares(bids, {"x": Room(8, busy=5)}) == {1: 3}


def test_a_mandate_with_many_runs_gets_no_more_than_one_with_a_single_run():
    bids = [*[Bid("many", [0] * 9, 12)] * 3, Bid("one", [0] * 9, 12)]
    assert shares(bids, {"x": Room(12)}) == {0: 2, 1: 2, 2: 2, 3: 6}


def test_what_one_run_cannot_use_goes_to_another():
    bids = [Bid("a", [0], 8), Bid("b", [0] * 9, 1), Bid("c", [0] * 99, 8)]
    assert shares(bids, {"x": Room(8), "y": Room(8)}) == {0: 1, 1: 2, 2: 13}


def test_with_one_slot_mandates_take_turns_and_so_do_their_runs():
    served, order = [0, 0, 0], []
    for turn in range(1, 9):
        bids = [Bid(name, [0], 1, served=at) for name, at in zip("aab", served, strict=True)]
        (grant,) = share(bids, {"x": Room(1)})
        served[grant.bid] = turn
        order.append(grant.bid)
    assert order == [0, 2, 1, 2] * 2


def test_a_suspect_that_must_wait_does_not_hold_up_the_work_behind_it():
    bid = Bid("a", [SUSPECT_DEATHS, SUSPECT_DEATHS, 0], 4)
    assert [grant.work for grant in share([bid], {"x": Room(4)})] == [0, 2]


def test_work_that_was_lost_once_is_spread_out_but_never_waits():
    rooms = {"x": Room(4, busy=1, survivors=1), "y": Room(4, busy=2)}
    assert [grant.replica for grant in share([Bid("a", [1] * 3, 4)], rooms)] == ["y", "x", "y"]


@pytest.mark.parametrize("seed", range(5))
def test_no_limit_is_passed_and_no_usable_slot_is_left(seed):
    dice = random.Random(seed)
    for _ in range(200):
        rooms = {
            name: Room(dice.randint(1, 5), dice.randint(0, 5), suspect=dice.random() < 0.2)
            for name in "wxyz"[: dice.randint(0, 4)]
        }
        bids = [
            Bid(
                dice.choice("ab"),
                dice.choices([0, 0, 1, SUSPECT_DEATHS], k=dice.randint(0, 6)),
                dice.randint(1, 4),
                {name: dice.randint(0, 2) for name in rooms},
            )
            for _ in range(dice.randint(0, 4))
        ]
        free = {name: room.slots - room.busy for name, room in rooms.items()}
        taken = {name for name, room in rooms.items() if room.suspect}
        held = [Counter(bid.held) for bid in bids]
        left = {(at, work) for at, bid in enumerate(bids) for work in range(len(bid.waiting))}

        def fits(at, work, name, bids=bids, free=free, taken=taken, held=held):
            apart = bids[at].waiting[work] < SUSPECT_DEATHS or name not in taken
            return apart and free[name] > 0 and held[at][name] < bids[at].per_replica

        for grant in share(bids, rooms):
            assert fits(grant.bid, grant.work, grant.replica)
            left.remove((grant.bid, grant.work))
            free[grant.replica] -= 1
            held[grant.bid][grant.replica] += 1
            if bids[grant.bid].waiting[grant.work] >= SUSPECT_DEATHS:
                taken.add(grant.replica)
        assert not any(fits(*waiting, name) for waiting in left for name in rooms)
