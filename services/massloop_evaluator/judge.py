"""Judge one pair of episodes."""

import asyncio
from collections.abc import Sequence
from statistics import fmean

from massloop.adapters.job import Job
from massloop.adapters.models.structured import Asker
from massloop.domain.records import Episode, Opinion, Verdict
from massloop.v1.results_pb2 import (
    WINNER_A,
    WINNER_B,
    WINNER_INVALID,
    WINNER_TIE,
    VerdictReached,
)
from massloop_evaluator.copies import damaged_copy
from massloop_evaluator.evidence import Evidence, gather
from massloop_evaluator.judgement import JudgeAnswer, Judgement
from massloop_evaluator.preference import WORTH

TIE_MARGIN = 0.02


async def judge_pair(job: Job) -> VerdictReached:
    """Which of the work's two episodes did the task better. Stores the `Verdict`."""
    work = job.work.verdict
    if not work.damage:
        return await _judge(job, work.a, work.b)
    copy = await asyncio.to_thread(_damaged, job)
    if copy is None:
        untested = await _concluded(job, [])
        untested.untestable = True
        return untested
    digest = await asyncio.to_thread(job.artifacts.put_document, copy)
    reached = await _judge(job, work.a or digest, work.b or digest)
    reached.damaged_episode, reached.damaged_workspace = digest, copy.workspace
    return reached


def _damaged(job: Job) -> Episode | None:
    work = job.work.verdict
    original = job.artifacts.get_document(work.a or work.b, Episode)
    return damaged_copy(job.artifacts, job.task, original, work.damage, job.work.seed, job.scratch)


async def _judge(job: Job, a: str, b: str) -> VerdictReached:
    evidence = await asyncio.to_thread(_evidence, job, a, b)
    return await _concluded(
        job, [] if evidence.a == evidence.b else await _ask_judge(job, evidence)
    )


async def _concluded(job: Job, answers: Sequence[JudgeAnswer]) -> VerdictReached:
    document = Verdict(
        model=next((each.model for each in answers if each.model), ""),
        opinions=tuple(each.opinion for each in answers),
    )
    verdict = await asyncio.to_thread(job.artifacts.put_document, document)
    if problem := next((each.problem for each in answers if each.problem), ""):
        return VerdictReached(
            winner=WINNER_INVALID, preference=0.5, verdict=verdict, problem=problem
        )
    preference = _preference(answers)
    if round(abs(preference - 0.5), 6) <= TIE_MARGIN:
        winner = WINNER_TIE
    else:
        winner = WINNER_A if preference > 0.5 else WINNER_B
    first = _first(document.opinions)
    return VerdictReached(winner=winner, preference=preference, verdict=verdict, first=first)


def _evidence(job: Job, *digests: str) -> Evidence:
    a, b = (job.artifacts.get_document(digest, Episode) for digest in digests)
    return gather(job.artifacts, job.task, a, b)


async def _ask_judge(job: Job, evidence: Evidence) -> list[JudgeAnswer]:
    settings = job.settings.judge
    model = job.model("evaluator")

    async def ask(swapped: bool) -> JudgeAnswer:
        asker = await Asker.of(model, settings.max_tokens)
        return await Judgement(job.artifacts, asker, settings, evidence, swapped).run(job.work.seed)

    orders = (False, True) if settings.both_orders else (False,)
    tasks = [asyncio.create_task(ask(swapped)) for swapped in orders]
    # A TaskGroup would wrap an outage in a group, which the caller would take for a fault.
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _preference(answers: Sequence[JudgeAnswer]) -> float:
    if answers and all(each.from_tokens for each in answers):
        return round(fmean(each.opinion.preference for each in answers), 6)
    stated = {each.opinion.winner for each in answers}
    return WORTH["A" if stated == {"a"} else "B" if stated == {"b"} else "tie"]


def _first(opinions: Sequence[Opinion]) -> float | None:
    """None where the judge was not asked, since a tie by rule says nothing of its bias."""
    chances = [1 - each.preference if each.swapped else each.preference for each in opinions]
    return round(fmean(chances), 6) if chances else None
