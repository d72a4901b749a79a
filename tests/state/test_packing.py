import pytest

from massloop.state import control, cycles
from massloop.v1.governance_pb2 import GenerationRolledBack
from massloop_console.index.views import TaskRows
from tests.support.world import STRATEGIES, World


def rolled_back(strategy):
    world = World(generations=3, **STRATEGIES[strategy]).finish()
    assert not world.act(GenerationRolledBack(to=1), "r")
    world.amend(limits={})
    assert not world.resume(generations=4)
    return world.finish()


@pytest.mark.parametrize("strategy", ["pooled", "staged"])
def test_packing_old_generations_changes_no_status_and_no_decision(strategy, monkeypatch):
    packed = rolled_back(strategy)
    assert all(each.packed and not each.held for each in packed.run.generations[:2])

    for module in (control, cycles):
        monkeypatch.setattr(module, "pack_generation", lambda generation: None)
    plain = rolled_back(strategy)
    assert not any(each.packed for each in plain.run.generations)
    assert packed.outcome() == plain.outcome()
    assert packed.status.serving == 4
    shown = [[*map(TaskRows.of, world.run.generations)] for world in (packed, plain)]
    assert shown[0] == shown[1]
