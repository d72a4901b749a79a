"""An audit computes each round of an adaptive ranking again."""

import pytest

from massloop.v1.results_pb2 import EpisodesRanked
from tests.support.recorded import Recorded, first

COLLECTION = {"against_bare": "skip", "episodes": 6, "keep": 4, "ranking": "adaptive"}


def test_every_round_is_recomputed():
    world = Recorded(collection=COLLECTION).finish()
    audit, rounds = world.audit_live(), len(world.payloads("pairs_chosen"))
    assert audit.ok
    assert audit.checked["selections"] == rounds + 1 > 2


@pytest.mark.parametrize("field", ["strength", "uncertainty"])
def test_a_figure_that_is_off_in_its_last_place_is_named(field):
    def twist(world, work, result):
        if isinstance(result, EpisodesRanked):
            setattr(result.standings[0], field, getattr(result.standings[0], field) + 1e-6)

    world = Recorded(collection=COLLECTION, twist=twist).finish()
    sequence, message = first(world.audit_live())
    assert sequence == world.place("episodes_ranked")
    assert "does not follow from the verdicts" in message
