"""The search strategies on simulated episodes and verdicts: python -m benchmarks.search [TRIALS]

A proposal's quality is its parent's plus N(-0.3, 1), an episode's is its workflow's plus N(0, 1),
and the judge prefers one with the logistic of twice the difference. The deciders are the product's.
"""

import math
import random
import sys
from dataclasses import dataclass
from multiprocessing import Pool

import numpy as np
from scipy import stats

from massloop.method.search.rounds import search
from massloop.method.task_cycle import TaskCycle
from massloop.state.generation import Generation
from massloop.state.run import Run
from massloop.state.task_state import TaskState
from massloop.state.work import kind_of
from massloop.v1 import results_pb2 as results
from massloop.v1.events_pb2 import IncumbentChosen, SearchClosed
from massloop.v1.governance_pb2 import CHANGE_CLASS_WITHIN_MANDATE, ChangeClassified
from massloop.v1.work_pb2 import Weights, Work
from tests.support.world import World, task

FIRST_SEED = 7_000_000
"""The strategy's constants were chosen on other seeds than these."""
HEADINGS = (
    "| Episodes | Noise | Strategy | Trials | Final quality | Over Algorithm 1's | Verdicts "
    "| Rounds | Worse workflows adopted |"
)


@dataclass(frozen=True)
class Arm:
    strategy: str
    episodes: int
    width: int = 1
    noise: float = 1
    """Scales the episodes' and the judge's noise, which the strategy takes to be 1."""


class Simulation:
    def __init__(self, arm: Arm, seed: int) -> None:
        self.noise, self.seed = arm.noise, seed
        self.quality = {"first": 0.0}
        self.counts = {"episode": 0, "verdict": 0, "proposal": 0, "review": 0}

    def answer(self, work: Work) -> object:
        # The nth proposal and the nth episode have the same luck in every arm.
        kind = kind_of(work)
        self.counts[kind] += 1
        dice, quality = random.Random(f"{self.seed} {kind} {self.counts[kind]}"), self.quality
        if kind == "proposal":
            quality[work.id] = quality[work.proposal.incumbent] + dice.gauss(-0.3, 1)
            return results.WorkflowProposed(workflow=work.id)
        if kind == "episode":
            quality[work.id] = quality[work.episode.workflow] + dice.gauss(0, self.noise)
            return results.EpisodeFinished(outcome=results.OUTCOME_COMPLETED, episode=work.id)
        if kind == "verdict":
            lead = 2 / self.noise * (quality[work.verdict.a] - quality[work.verdict.b])
            a_wins = dice.random() < (1 + math.tanh(lead / 2)) / 2
            return results.VerdictReached(winner=results.WINNER_A if a_wins else results.WINNER_B)
        return ChangeClassified(change_class=CHANGE_CLASS_WITHIN_MANDATE)


def trial(arm: Arm, run: Run, seed: int) -> tuple[float, ...]:
    """The final quality, the episodes, verdicts and rounds spent, and the worse adoptions."""
    simulation, track = Simulation(arm, seed), TaskState("a", task("a"), first_workflow="first")
    cycle, worse = TaskCycle(run, Generation(9, 0, Weights()), track), 0
    while True:
        for step in list(search(cycle)):
            if isinstance(step, Work):
                track.results[step.id] = simulation.answer(step)
            elif isinstance(step, IncumbentChosen):
                before = track.incumbent.workflow or "first"
                worse += simulation.quality[step.workflow] < simulation.quality[before]
                track.close_round(step)
            elif isinstance(step, SearchClosed):
                episodes, verdicts = simulation.counts["episode"], simulation.counts["verdict"]
                assert episodes <= arm.episodes
                return simulation.quality[step.workflow], episodes, verdicts, track.rounds, worse


def trials(arm: Arm, seeds: range) -> np.ndarray:
    # The first workflow takes an episode, and so does a pooled search's second run.
    iterations = arm.episodes - 1 - (arm.strategy == "pooled")
    settings = {"strategy": arm.strategy, "iterations": iterations, "width": arm.width}
    run = World(search=settings, collection={"against_bare": "skip"}).run
    return np.array([trial(arm, run, seed) for seed in seeds])


def interval(values: np.ndarray) -> str:
    return f"{values.mean():.2f} ± {1.96 * stats.sem(values):.2f}"


def ratio(ours: np.ndarray, theirs: np.ndarray) -> str:
    found = stats.bootstrap(
        (ours, theirs),
        lambda a, b, axis: a.mean(axis) / b.mean(axis),
        paired=True,
        method="percentile",
        n_resamples=2_000,
        rng=0,
    ).confidence_interval
    return f"{ours.mean() / theirs.mean():.2f} ({found.low:.2f} to {found.high:.2f})"


def main(count: int = 400, first_seed: int = FIRST_SEED) -> None:
    arms = [
        arm
        for episodes in (12, 36)
        for noise in (1, 0.5, 2)
        for arm in (
            Arm("incumbent", episodes, noise=noise),
            *(Arm("pooled", episodes, w, noise) for w in ((1, 2, 4, 8) if noise == 1 else (1,))),
        )
    ]

    def seeds(arm: Arm) -> range:
        """Short searches vary the most for their mean, and the target is closest there."""
        times = 1 if arm.episodes > 12 else 20 if (arm.width, arm.noise) == (1, 1) else 4
        return range(first_seed, first_seed + times * count)

    with Pool(2) as pool:
        found = pool.starmap(trials, [(arm, seeds(arm)) for arm in arms], chunksize=1)
    print(HEADINGS, "|" + " --- |" * 9, sep="\n")
    for arm, rows in zip(arms, found, strict=True):
        baseline = found[arms.index(Arm("incumbent", arm.episodes, noise=arm.noise))]
        quality, _, verdicts, rounds, worse = rows.T
        pooled = arm.strategy == "pooled"
        cells = (
            arm.episodes,
            f"{arm.noise:g}",
            f"pooled, width {arm.width}" if pooled else "Algorithm 1",
            f"{len(rows):,}",
            interval(quality),
            ratio(quality, baseline[: len(rows), 0]) if pooled else "",
            f"{verdicts.mean():.0f}",
            f"{rounds.mean():.0f}",
            interval(worse),
        )
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
