import io

import pytest

from massloop.state.codec import decode, encode
from massloop.state.ledger import Ledger
from massloop.state.run import State
from tests.support.likeness import likeness
from tests.support.walk import Walk
from tests.support.world import World, task


def governed():
    """It is forked while a change waits, and then the change is answered."""
    world = World([task("a")], terms={"standing": {}}, generations=1).finish()
    (change, *_) = world.run.waiting.values()
    assert not world.fork("f", world.state.sequence, seed=1)
    world.finish().focus = "r"
    assert not world.answer_change(change.request)
    return world.finish()


def disturbed():
    walker = Walk(1)
    for step in range(100):
        walker.fork() if step == 70 else walker.step()
    assert walker.world.state.fork_points
    return walker.world


def pooled():
    return World([task("a")], generations=1, search={"strategy": "pooled"}).finish()


def staged():
    return World([task("a")], generations=1, search={"strategy": "staged"}).finish()


@pytest.mark.parametrize("history", [governed, disturbed, pooled, staged])
def test_a_state_stored_after_any_event_goes_on_as_the_whole_fold_does(history):
    world = history()
    whole, stored = (Ledger(lambda mandate: world.log) for _ in range(2))
    name = world.state.id
    for record in world.log:
        assert stored.land(name, record) == whole.land(name, record)
        # Stored again at every event, so that whatever one of them loses shows in the tail.
        stored.adopt([decode(io.BytesIO(encode(stored.states[name])), State)])
        assert likeness(stored.states[name], {}) == likeness(whole.states[name], {})
    assert not whole.crashed
    assert whole.states[name].sequence == world.state.sequence


def test_a_value_that_belies_its_hint_is_refused():
    with pytest.raises(TypeError, match="a list stands where the hint is set"):
        encode(State("m", erased=["not a set"]))
