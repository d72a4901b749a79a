"""The adaptive ranking, in the benchmark's simulation."""

from statistics import fmean

from benchmarks.ranking import SCENARIOS, trial


def test_with_the_rings_verdicts_it_has_less_regret():
    ring, adaptive = (
        fmean(trial(SCENARIOS["usual"], f"test {n}", verdicts).regret for n in range(40))
        for verdicts in (None, 54)
    )
    assert adaptive < 0.75 * ring
