"""Pairs with a known answer whose wrong side is a mistake that the model makes itself.

A damaged copy is noise, which any way of judging by likelihood spots at once, however badly it does
on real mistakes. These are as fluent, as long and as tempting as those are.
"""

import re
from dataclasses import dataclass

from massloop.adapters.models.port import ContextOverflowError, Model, Request
from massloop.adapters.models.structured import (
    Asker,
    UnusableAnswerError,
    parse_answer,
    record,
    text,
)
from massloop.domain.documents import derive_seed
from massloop.domain.scorers.agreement import result_of
from massloop.domain.settings import Settings
from massloop.domain.task import Task, TextInput
from massloop.domain.text_prompts import bare_messages

_INPUT = record(input=text(100, 20))
_INPUT_TOKENS = 128


@dataclass(frozen=True)
class Mistake:
    task: Task
    right: str
    wrong: str


async def find_mistake(
    model: Model, settings: Settings, task: Task, reply: str, seed: int
) -> Mistake | None:
    """`reply` is an episode's. None if the model could not be brought to make one."""
    try:
        if task.text and task.text.choices:
            return await _on_a_written_input(model, settings, task, task.text, seed)
        if task.text and reply.strip():
            return await _on_an_altered_input(model, settings, task, task.text, reply, seed)
    except (UnusableAnswerError, ContextOverflowError):
        pass
    return None


async def best_other(model: Model, settings: Settings, task: Task, choice: str, seed: int) -> str:
    """What the model answers if it may not answer `choice`. Empty if that is no choice at all."""
    others = tuple(each for each in (task.text.choices if task.text else ()) if each != choice)
    tokens = settings.episode.max_reply_tokens
    request = Request(bare_messages(task), tokens, seed, temperature=0, choices=others)
    said = (await model.chat(request)).message.content.strip() if others else ""
    return said if said in others else ""


async def _on_a_written_input(
    model: Model, settings: Settings, task: Task, given: TextInput, seed: int
) -> Mistake | None:
    right = given.choices[derive_seed(seed, "choice") % len(given.choices)]
    context, question = given.context_and_question()
    asker = await Asker.of(model, max(settings.judge.max_tokens, _INPUT_TOKENS))
    prompt = (
        f"You write test inputs for this task: {task.instruction}",
        f"{context}Write, as JSON, one short input to which the answer is "
        f'"{right.replace("_", " ")}". Do not name the answer.',
    )
    written = parse_answer(await asker.ask(lambda _: prompt, lambda: _INPUT, seed)).get("input")
    if not isinstance(written, str) or not written.strip():
        return None
    planted = _with_question(task, given, question, " ".join(written.split()))
    wrong = await best_other(model, settings, planted, right, seed)
    return Mistake(planted, right, wrong) if wrong else None


async def _on_an_altered_input(
    model: Model, settings: Settings, task: Task, given: TextInput, reply: str, seed: int
) -> Mistake | None:
    """The episode may be wrong as well, so a way's score on these understates it."""
    _, question = given.context_and_question()
    altered = bare_messages(_with_question(task, given, question, _altered(question, seed)))
    other = await model.chat(
        Request(altered, settings.episode.max_reply_tokens, seed, temperature=0)
    )
    wrong = other.message.content.strip()
    differs = other.finish == "stop" and wrong and result_of(wrong) != result_of(reply)
    return Mistake(task, reply, wrong) if differs else None


def _altered(question: str, seed: int) -> str:
    """With another number in it, or else without its longest word."""
    if numbers := list(re.finditer(r"\d{1,9}", question)):
        found = numbers[seed % len(numbers)]
        return f"{question[: found.start()]}{int(found[0]) + 1}{question[found.end() :]}"
    return question.replace(max(question.split(), key=len, default=""), "", 1)


def _with_question(task: Task, given: TextInput, old: str, new: str) -> Task:
    before, _, after = given.input.rpartition(old) if old else (given.input, "", "")
    return task.model_copy(
        update={"text": given.model_copy(update={"input": before + new + after})}
    )
