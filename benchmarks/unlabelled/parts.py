"""The judge and the team by themselves, on a run's test rows."""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar

from benchmarks.unlabelled.record import Record
from massloop.adapters.artifacts.trees import Tree
from massloop.adapters.home import Home
from massloop.adapters.job import Job
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.sandbox.open import open_sandbox
from massloop.domain.records import Episode
from massloop.domain.settings import Settings
from massloop.domain.task import Task
from massloop.domain.workflow import Workflow
from massloop.v1.work_pb2 import Assignment, EpisodeWork, Panel, VerdictWork, Weights, Work
from massloop_evaluator.mistakes import best_other
from massloop_evaluator.ways import Ways
from massloop_executor.episode import answer_episode

T = TypeVar("T")
Jobs = Callable[[Task, Work], Job]
SLOW_PAIRS = 40
"""For the ways that read both answers, which take ten times as long."""


class Pair(NamedTuple):
    task: Task
    right: str
    wrong: str


@asynccontextmanager
async def jobs_in(home: Home, settings: Settings) -> AsyncIterator[Jobs]:
    pool = ModelPool(home.artifacts(), home.folder("cache"))

    def job(task: Task, work: Work) -> Job:
        made = Job(Assignment(work=work), settings, home.artifacts(), pool, Path(scratch), _unheard)
        made.task = task
        return made

    try:
        with TemporaryDirectory() as scratch:
            yield job
    finally:
        await pool.close()


async def _unheard(_: object) -> None:
    """No log is kept."""


async def in_batches(calls: Iterable[Awaitable[T]]) -> list[T]:
    gate = asyncio.Semaphore(16)

    async def call(one: Awaitable[T]) -> T:
        async with gate:
            return await one

    return await asyncio.gather(*map(call, calls))


async def margins(
    jobs: Jobs, way: str, pairs: Sequence[Pair], panel: Panel, adapter: str = ""
) -> list[float]:
    """How far the right answer is ahead in each. A way that abstains gives 0."""

    async def margin(seed: int, pair: Pair) -> float:
        work = Work(seed=seed, weights=Weights(adapter=adapter), verdict=VerdictWork(panel=panel))
        job = jobs(pair.task, work)
        empty = job.artifacts.put_document(Tree())
        usual = {"task_id": "t", "workflow": None, "outcome": "completed", "trajectory": empty}
        a, b = (Episode(**usual, answer=answer, workspace=empty) for answer in pair[1:])
        return await Ways(job, pair.task, open_sandbox(job.settings.sandbox)).margin(way, a, b) or 0

    return await in_batches(margin(*each) for each in enumerate(pairs))


def tally(leads: Sequence[float]) -> list[float]:
    """Pairs right, with a tie as half, and all pairs."""
    return [sum(1 if lead > 0 else 0 if lead else 0.5 for lead in leads), len(leads)]


async def judge_and_team(record: Record) -> dict[str, object]:
    """In one process, so that the likelihoods which they share are computed once."""
    async with jobs_in(record.home, record.status.settings) as jobs:
        return {"team": await _team(record, jobs, record.team), "judge": await _judge(record, jobs)}


async def later_team(record: Record) -> dict[str, object]:
    """What the second search found, with the weights that it was found for."""
    made = record.status.generations[2]
    team = record.home.artifacts().get_document(next(iter(made.workflows.values())), Workflow)
    async with jobs_in(record.home, record.status.settings) as jobs:
        return {"team": await _team(record, jobs, team, made.parent_adapter_digest or "")}


async def _judge(record: Record, jobs: Jobs) -> dict[str, object]:
    """A row's wrong answer is the base model's own, or what it says if it may not be right."""
    tasks, truth = record.tasks["test"], record.truth

    async def pair(name: str, said: str) -> Pair:
        task, right = tasks[name], truth[tasks[name].text.input]
        work = Work(weights=Weights())
        return Pair(
            task, right, said if said != right else await best_other(jobs(task, work), task, right)
        )

    pairs = await in_batches(pair(*each) for each in sorted(record.answers[0, "test"].items()))
    later = [
        Pair(tasks[name], right, said)
        for name, said in sorted(record.answers[1, "test"].items())
        if said != (right := truth[tasks[name].text.input])
    ]

    async def weighed(cycle: int, given: list[Pair]) -> tuple[list[float], dict[str, list[float]]]:
        panel = Panel(**record.panels[cycle])
        adapter = record.status.generations[cycle].parent_adapter_digest or ""
        each = {way: await margins(jobs, way, given, panel, adapter) for way in panel.weights}
        rows = zip(*([panel.weights[way] * one for one in each[way]] for way in each), strict=True)
        return list(map(math.fsum, rows)), each

    together, each = await weighed(1, pairs)
    found = {"panel": tally(together)} | {way: tally(leads) for way, leads in each.items()}
    for way in ("solve", "reverse", "compare", "criteria"):
        if way not in found:
            some = pairs if way in ("solve", "reverse") else pairs[:: len(pairs) // SLOW_PAIRS]
            found[way] = tally(await margins(jobs, way, some, Panel(**record.panels[1])))
    found["panel, on generation 1's mistakes"] = tally((await weighed(1, later))[0])
    found["generation 1's panel"] = tally((await weighed(2, pairs))[0])
    return found


async def _team(record: Record, jobs: Jobs, team: Workflow, adapter: str = "") -> dict[str, object]:
    """The team, each of its members alone, and a vote of as many tokens."""
    tasks, weights = record.tasks["test"], Weights(adapter=adapter)
    sandbox = open_sandbox(record.status.settings.sandbox)

    async def answers(workflow: Workflow | None, seeds: Sequence[int]) -> dict[str, object]:
        works = [Work(seed=s, weights=weights, episode=EpisodeWork(sampled=bool(s))) for s in seeds]
        played = await in_batches(
            answer_episode(jobs(task, work), sandbox, workflow)
            for task in tasks.values()
            for work in works
        )
        said = [str(one.answer) for one in played]
        votes = {
            name: Counter(said[place * len(seeds) :][: len(seeds)]).most_common(1)[0][0]
            for place, name in enumerate(tasks)
        }
        tokens = sum(one.spent.input_tokens + one.spent.output_tokens for one in played)
        return {"test": record.marks("test", votes), "tokens": round(tokens / len(tasks))}

    found = {"team": await answers(team, [0])}
    for agent in team.agents:
        found[agent.id] = await answers(Workflow(agents=(agent,)), [0])
    lone = record.status.result.cost_of_call_before
    samples = math.ceil(found["team"]["tokens"] / (lone.input_tokens + lone.output_tokens))
    found["self-consistency"] = await answers(None, range(1, samples + 1)) | {"samples": samples}
    return found
