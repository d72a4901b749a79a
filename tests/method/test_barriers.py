import pytest

from massloop.method import planning
from massloop.method.task_cycle import TaskCycle
from massloop.state.reducer import evolve
from massloop.state.run import State
from massloop.state.steps import WAIT
from tests.support.world import STRATEGIES, World, task


def agendas(world, monkeypatch):
    """All that is open after each event, and how often the method was asked."""
    state, seen, asked, steps = State(world.state.id), [], [], planning.task_steps
    with monkeypatch.context() as patch:
        patch.setattr(planning, "task_steps", lambda cycle: asked.append(1) or steps(cycle))
        for record in world.log:
            evolve(state, record, vouched=True)
            for run in state.runs.values():
                queued = [(one.work, one.cause) for one in run.unassigned()]
                seen.append((queued, list(run.running), dict(run.decisions)))
    return seen, len(asked)


@pytest.mark.parametrize("strategy", ["incumbent", "pooled"])
def test_a_barrier_spares_planning_and_changes_nothing_that_is_due(strategy, monkeypatch):
    settings = {"collection": {}} | STRATEGIES[strategy]
    settings["collection"] = settings["collection"] | {"episodes": 6, "against_bare": "skip"}
    world = World([task("a"), task("b", guarded=True)], generations=1, **settings).finish(slots=3)
    quick, fewer = agendas(world, monkeypatch)
    monkeypatch.setattr(TaskCycle, "barrier", lambda self, labels: WAIT)
    plain, more = agendas(world, monkeypatch)
    assert quick == plain
    assert fewer < more
