from tests.support.walk import Walk


def test_a_mandates_totals_are_the_sums_over_its_runs():
    walker = Walk(1)
    for step in range(150):
        walker.fork() if step == 70 else walker.step()
        state = walker.world.state
        assert state.tokens_spent == sum(run.tokens_spent for run in state.runs.values())
        assert state.reserved == sum(run.reserved for run in state.runs.values())
    assert len(state.runs) > 1
