"""Pairs with a known answer whose wrong side is a mistake that the model makes itself.

A damaged copy is noise, which any way of judging by likelihood spots at once, however badly it does
on real mistakes. These are as fluent, as long and as tempting as those are.
"""

import re
from dataclasses import dataclass

from massloop.adapters.job import Job
from massloop.adapters.models.port import PromptError, Reply, Request
from massloop.adapters.models.structured import (
    Asker,
    UnusableAnswerError,
    parse_answer,
    record,
    text,
)
from massloop.adapters.models.views import Viewer
from massloop.domain.documents import derive_seed
from massloop.domain.scorers.agreement import result_of
from massloop.domain.task import Task, TextInput
from massloop.domain.text_prompts import bare_messages

_INPUT = record(input=text(100, 20))
_INPUT_TOKENS = 128


@dataclass(frozen=True)
class Mistake:
    task: Task
    right: str
    wrong: str


async def find_mistake(job: Job, reply: str) -> Mistake | None:
    """`reply` is an episode's. None if the model could not be brought to make one."""
    given = job.task.text
    try:
        if given and given.choices:
            return await _on_a_written_input(job, given)
        if given and reply.strip():
            return await _on_an_altered_input(job, given, reply)
    except (UnusableAnswerError, PromptError):
        pass
    return None


async def best_other(job: Job, task: Task, choice: str) -> str:
    """What the model answers if it may not answer `choice`. Empty if that is no choice at all."""
    others = tuple(each for each in (task.text.choices if task.text else ()) if each != choice)
    try:
        said = (await _answer(job, task, others)).message.content.strip() if others else ""
    except PromptError:
        return ""
    return said if said in others else ""


async def _answer(job: Job, task: Task, choices: tuple[str, ...] = ()) -> Reply:
    tokens, seed = job.settings.episode.max_reply_tokens, job.work.seed
    request = Request(
        bare_messages(task),
        tokens,
        seed,
        temperature=0,
        choices=choices,
        reasoning_tokens=job.settings.episode.reasoning_tokens,
    )
    return await job.model("evaluator").chat(request)


async def _on_a_written_input(job: Job, given: TextInput) -> Mistake | None:
    """Where it can, the model writes half of them by going on from the answer.

    A small model that is asked for an input mostly quotes the answer, which every way spots. What
    it goes on to write is like a real row, but is the reverse view's own work, and flatters that.
    """
    seed = job.work.seed
    right = given.choices[derive_seed(seed, "choice") % len(given.choices)]
    if job.work.verdict.panel.likelihoods and derive_seed(seed, "writer") % 2:
        viewer = Viewer(job.model("evaluator").chat, job.task.instruction, given)
        written = await viewer.question_for(right, seed)
    else:
        written = await _asked_for(job, given, right)
    planted = _with_question(job.task, given, " ".join(written.split()))
    wrong = await best_other(job, planted, right) if written.strip() else ""
    return Mistake(planted, right, wrong) if wrong else None


async def _asked_for(job: Job, given: TextInput, answer: str) -> str:
    tokens = max(job.settings.judge.max_tokens, _INPUT_TOKENS)
    asker = await Asker.of(job.model("evaluator"), tokens)
    prompt = (
        f"You write test inputs for this task: {job.task.instruction}",
        f"{given.context_and_question()[0]}Write, as JSON, one short input to which the answer is "
        f'"{answer.replace("_", " ")}". Do not name the answer.',
    )
    reply = await asker.ask(lambda _: prompt, lambda: _INPUT, job.work.seed)
    return str(parse_answer(reply).get("input") or "")


async def _on_an_altered_input(job: Job, given: TextInput, reply: str) -> Mistake | None:
    """The episode may be wrong as well, so a way's score on these understates it."""
    altered = _altered(given.context_and_question()[1], job.work.seed)
    other = await _answer(job, _with_question(job.task, given, altered))
    wrong = other.message.content.strip()
    differs = other.finish == "stop" and wrong and result_of(wrong) != result_of(reply)
    return Mistake(job.task, reply, wrong) if differs else None


def _altered(question: str, seed: int) -> str:
    """With another number in it, or else without its longest word."""
    if numbers := list(re.finditer(r"\d{1,9}", question)):
        found = numbers[seed % len(numbers)]
        return f"{question[: found.start()]}{int(found[0]) + 1}{question[found.end() :]}"
    return question.replace(max(question.split(), key=len, default=""), "", 1)


def _with_question(task: Task, given: TextInput, new: str) -> Task:
    old = given.context_and_question()[1]
    before, _, after = given.input.rpartition(old) if old else (given.input, "", "")
    return task.model_copy(
        update={"text": given.model_copy(update={"input": before + new + after})}
    )
