"""The peers' trials. They run side by side, so that the server can batch their calls."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.peers import with_dspy, with_gepa
from benchmarks.peers.tasks import TASKS
from benchmarks.peers.trial import Bench, no_search


def run(benches: list[Bench], seeds: list[int]) -> None:
    """The first seed of every task, and then the others."""
    for together in (seeds[:1], seeds[1:]):
        jobs = [
            partial(system, bench, seed)
            for seed in together
            for bench in benches
            for system in (_none, _gepa, _dspy)
        ]
        with ThreadPoolExecutor(len(jobs) or 1) as pool:
            for job in [pool.submit(job) for job in jobs]:
                job.result()


def _none(bench: Bench, seed: int) -> None:
    if seed == 1:
        bench.result("none", no_search, seed, "dev")
    bench.result("none", no_search, seed, "test")


def _gepa(bench: Bench, seed: int) -> None:
    if seed == 1:
        bench.result("gepa", with_gepa.search, seed, "dev")
    bench.result("gepa", with_gepa.search, seed, "test")


def _dspy(bench: Bench, seed: int) -> None:
    """With the optimizer that scores highest on the development rows, on seed 1."""
    searches = with_dspy.optimizers(TASKS[bench.task])
    with ThreadPoolExecutor(len(searches)) as pool:
        tried = pool.map(lambda name: bench.result(name, searches[name], 1, "dev"), searches)
        best = max(tried, key=lambda result: result.score).system
    bench.result("dspy", searches[best], seed, "test")
