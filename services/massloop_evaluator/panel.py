"""A verdict by several ways of judging, each weighed as the judge's test found."""

import asyncio
import math
from dataclasses import dataclass, field

from massloop.adapters.job import Job
from massloop.adapters.models.port import NoLikelihoodsError, PromptError
from massloop.adapters.models.views import Scores, Viewer, shortlist
from massloop.adapters.sandbox.port import Sandbox
from massloop.domain.records import Episode, Verdict
from massloop.domain.text_prompts import answered, own_text
from massloop.domain.workflow import MAX_REVERSE_CHOICES
from massloop.v1.results_pb2 import WINNER_INVALID, ChoicesScored, VerdictReached
from massloop.v1.work_pb2 import DAMAGE_MISTAKE
from massloop_evaluator.damage import damaged_copy, with_reply
from massloop_evaluator.judge import winner_at
from massloop_evaluator.mistakes import best_other, find_mistake
from massloop_evaluator.ways import VIEW_OF, Ways

_NO_WAY = "no way of judging could be used"


@dataclass
class _Pair:
    ways: Ways
    a: Episode
    b: Episode
    made: Episode | None = None
    """The side that no episode gave."""
    scores: Scores = field(default_factory=dict)


async def ask_panel(job: Job, sandbox: Sandbox) -> VerdictReached:
    """Stores the `Verdict`."""
    work, store, ways = job.work.verdict, job.artifacts, Ways(job, job.task, sandbox)
    given = [
        await asyncio.to_thread(store.get_document, one, Episode) for one in (work.a, work.b) if one
    ]
    if len(given) == 2:
        pair: _Pair | None = _Pair(ways, given[0], given[1])
    else:
        pair = await (_known_pair if work.damage else _against_rival)(ways, given[0])
    if pair is None:
        verdict = await asyncio.to_thread(store.put_document, Verdict(model="", opinions=()))
        return VerdictReached(
            winner=winner_at(0.5), preference=0.5, verdict=verdict, untestable=True
        )
    reached = await _weighed(pair)
    if pair.made and work.damage:
        reached.damaged_episode = await asyncio.to_thread(store.put_document, pair.made)
        reached.damaged_workspace = pair.made.workspace
    elif pair.made and job.settings.training.objective == "dpo":
        rival = answered(job.task, str(pair.made.answer), "rival")
        reached.rival = await asyncio.to_thread(store.put_document, rival)
    return reached


async def score_choices(job: Job) -> ChoicesScored:
    """By the forward view, with no bias taken out."""
    given = job.task.text
    if not (given and given.choices):
        return ChoicesScored()
    scored = ChoicesScored(choices=len(given.choices), shared=not given.marker)
    viewer = Viewer(job.model("evaluator").chat, job.task.instruction, given)
    try:
        found = await viewer.forward(given.choices, "".join(given.context_and_question()))
    except (NoLikelihoodsError, PromptError):
        return scored
    scored.likelihoods.extend(round(each, 4) for each in found.values())
    return scored


async def _known_pair(ways: Ways, original: Episode) -> _Pair | None:
    job, store, work = ways.job, ways.job.artifacts, ways.job.work.verdict
    right, seed = original, job.work.seed
    if work.damage != DAMAGE_MISTAKE:
        wrong = await asyncio.to_thread(
            damaged_copy, store, job.task, original, work.damage, seed, job.scratch
        )
    elif found := await find_mistake(job, str(original.answer or "")):
        ways.task = found.task
        right = await asyncio.to_thread(with_reply, store, original, found.right)
        wrong = await asyncio.to_thread(with_reply, store, original, found.wrong)
    else:
        return None
    if wrong is None:
        return None
    return _Pair(ways, right, wrong, wrong) if work.a else _Pair(ways, wrong, right, wrong)


async def _against_rival(ways: Ways, episode: Episode) -> _Pair | None:
    """The rival is the best of the other choices, so that a win over it is a win over all.

    Where finding that would take a call for each of many, it is the model's own second answer.
    """
    job, own = ways.job, str(episode.answer)
    choices, weights = (
        job.task.text.choices if job.task.text else (),
        job.work.verdict.panel.weights,
    )
    totals: Scores = {}
    for way in (way for way in VIEW_OF if way in weights and ways.by_likelihood(way)):
        answers = list(dict.fromkeys([*(shortlist(totals) or choices), own]))
        if way == "reverse" and len(answers) > MAX_REVERSE_CHOICES:
            break
        if scores := await ways.scores(way, answers):
            totals = {one: totals.get(one, 0) + weights[way] * scores[one] for one in answers}
    rival = next((each for each in shortlist(totals) if each != own), "")
    rival = rival or await best_other(job, job.task, own)
    if not rival:
        return None
    other = await asyncio.to_thread(with_reply, job.artifacts, episode, rival)
    return _Pair(
        ways, episode, other, other, {one: round(totals[one], 4) for one in shortlist(totals)}
    )


async def _weighed(pair: _Pair) -> VerdictReached:
    ways, a, b = pair.ways, pair.a, pair.b
    job, margins = ways.job, {}
    weights = job.work.verdict.panel.weights
    alike = (a.answer, a.workspace, a.outcome) == (b.answer, b.workspace, b.outcome)
    for way in sorted(weights):
        if (margin := 0.0 if alike else await ways.margin(way, a, b)) is not None:
            margins[way] = round(margin, 4)
    document = ways.compared.document().model_copy(
        update={
            "margins": margins,
            "scores": pair.scores,
            "input": "" if ways.task is job.task else own_text(ways.task),
            "answers": (str(a.answer), str(b.answer)) if pair.made and job.task.text else (),
        }
    )
    verdict = await asyncio.to_thread(job.artifacts.put_document, document)
    if not margins:
        return VerdictReached(
            winner=WINNER_INVALID,
            preference=0.5,
            verdict=verdict,
            problem=ways.compared.problem or ways.refusal or _NO_WAY,
            refused=bool(ways.refusal) or ways.compared.refused,
        )
    lead = math.fsum(weights[way] * margin for way, margin in margins.items())
    preference = round((1 + math.tanh(lead / 2)) / 2, 6)
    reached = VerdictReached(
        winner=winner_at(preference), preference=preference, verdict=verdict, margins=margins
    )
    return ways.compared.with_leanings(reached)
