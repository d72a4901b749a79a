"""The ways of judging, each of which says how far one episode is ahead of another.

compare    "which is better?", in both orders
solve      the judge does the task itself: by the forward view of its choices, or else step by step
reverse    how likely the input is, given the answer
agree      how many independent solutions end in the answer
criteria   one side and one criterion at a time, yes or no
tests      a script that the judge writes, run on each side's files in the sandbox

Each has a scale of its own, which its weight in the panel takes out.
"""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from massloop.adapters.artifacts.trees import restore_tree
from massloop.adapters.job import Job
from massloop.adapters.models.port import (
    NoLikelihoodsError,
    PromptError,
    Reply,
    Request,
    ask_all,
)
from massloop.adapters.models.structured import (
    REASONING_TOKENS,
    Asker,
    UnaskableError,
    UnusableAnswerError,
    chars_in,
    parse_answer,
    record,
    text,
)
from massloop.adapters.models.views import Scores, Viewer
from massloop.adapters.sandbox.port import Command, Sandbox
from massloop.domain.conversation import Message
from massloop.domain.criteria import single_criteria
from massloop.domain.documents import derive_seed
from massloop.domain.records import Episode
from massloop.domain.scorers.agreement import result_of
from massloop.domain.scorers.forms import label, stated_result
from massloop.domain.task import Task
from massloop.domain.text_prompts import own_text, shared_prompt
from massloop.domain.workflow import View
from massloop_evaluator.evidence import Evidence, Side, gather
from massloop_evaluator.judge import Comparison, compare, rubric_of
from massloop_evaluator.preference import log_odds
from massloop_evaluator.prompt import criterion_prompt, tests_prompt

VIEW_OF: dict[str, View] = {"solve": "forward", "reverse": "reverse"}
SOLUTIONS = 4
_STEP_BY_STEP = 'Work it out step by step. End with a line that starts with "Answer:".'


@dataclass
class Ways:
    """For one task, which in a test of the judge need not be the job's own."""

    job: Job
    task: Task
    sandbox: Sandbox
    compared: Comparison = field(default_factory=Comparison)
    """What `compare` said."""
    refusal: str = ""
    """The server's words, if it would not take a way's prompt."""
    _scores: dict[str, Scores] = field(default_factory=dict)

    def by_likelihood(self, way: str) -> bool:
        return way == "reverse" or (way == "solve" and self.job.work.verdict.panel.likelihoods)

    async def margin(self, way: str, a: Episode, b: Episode) -> float | None:
        """None if this way cannot be used here."""
        try:
            if way in ("solve", "reverse", "agree"):
                answers = str(a.answer or ""), str(b.answer or "")
                scores = await self.scores(way, answers)
                return scores[answers[0]] - scores[answers[1]] if scores else None
            evidence = await asyncio.to_thread(gather, self.job.artifacts, self.task, a, b)
            if way == "tests":
                return await self._tests(evidence, a, b)
            return await (self._compare if way == "compare" else self._criteria)(evidence)
        except (PromptError, UnusableAnswerError) as error:
            if isinstance(error, PromptError | UnaskableError):
                self.refusal = str(error)
            return None

    async def scores(self, way: str, answers: Sequence[str]) -> Scores:
        """By a way that needs only a text task's answers. Empty if it cannot be used."""
        given, known = self.task.text, self._scores.setdefault(way, {})
        if given is None:
            return {}
        if not self.by_likelihood(way):
            return await self._votes(answers, 1 if way == "solve" else SOLUTIONS)
        if lacking := [answer for answer in answers if answer not in known]:
            viewer = Viewer(self.job.model("evaluator").chat, self.task.instruction, given)
            try:
                known |= await viewer.scores(VIEW_OF[way], lacking, self._bias(given.choices))
            except (NoLikelihoodsError, PromptError):
                return {}
        return {answer: known[answer] for answer in answers}

    def _bias(self, choices: Sequence[str]) -> Mapping[str, float]:
        bias = self.job.work.verdict.panel.bias
        return dict(zip(choices, bias, strict=True)) if len(bias) == len(choices) else {}

    async def _compare(self, evidence: Evidence) -> float | None:
        self.compared = await compare(self.job, evidence)
        return None if self.compared.problem else log_odds(self.compared.preference)

    async def _votes(self, answers: Sequence[str], count: int) -> Scores:
        messages = (
            Message(role="system", content=f"{shared_prompt(self.task)}\n\n{_STEP_BY_STEP}"),
            Message(role="user", content=own_text(self.task)),
        )
        tokens, temperature = self.job.settings.judge.max_tokens, 0 if count == 1 else None
        seeds = (derive_seed(self.job.work.seed, "solution", each) for each in range(count))
        replies = await ask_all(
            self.job.model("evaluator").chat,
            [
                Request(
                    messages,
                    tokens,
                    seed,
                    temperature=temperature,
                    reasoning_tokens=REASONING_TOKENS,
                )
                for seed in seeds
            ],
        )
        found = [self._result(one.message.content) for one in replies if one.finish == "stop"]
        votes = {answer: math.log(found.count(self._result(answer)) + 0.5) for answer in answers}
        return votes if found else {}

    def _result(self, reply: str) -> object:
        has_choices = self.task.text and self.task.text.choices
        return label(stated_result(reply) or reply) if has_choices else result_of(reply)

    async def _criteria(self, evidence: Evidence) -> float | None:
        """A leaning to say yes is the same for both sides, and so drops out."""
        asker = await Asker.of(self.job.model("evaluator"), self.job.settings.judge.max_tokens)
        criteria = single_criteria(rubric_of(self.job), self.task)

        def request(side: Side, criterion: str) -> Request:
            system, user = criterion_prompt(evidence, side, criterion, asker.room)
            messages = Message(role="system", content=system), Message(role="user", content=user)
            seed, choices = self.job.work.seed, ("Yes", "No")
            return Request(
                messages,
                asker.max_tokens,
                seed,
                top_logprobs=5,
                temperature=0,
                choices=choices,
                reasoning_tokens=REASONING_TOKENS,
            )

        sides = (evidence.a, evidence.b)
        replies = await ask_all(
            asker.model.chat, [request(side, each) for each in criteria for side in sides]
        )
        met = [_odds_of_yes(reply) for reply in replies]
        pairs = zip(met[::2], met[1::2], strict=True)
        leads = [a - b for a, b in pairs if a is not None and b is not None]
        return fmean(leads) if leads else None

    async def _tests(self, evidence: Evidence, a: Episode, b: Episode) -> float | None:
        job = self.job
        asker = await Asker.of(job.model("evaluator"), job.settings.judge.max_tokens)
        schema = record(script=text(chars_in(asker.max_tokens - 8)))
        reply = await asker.ask(
            lambda room: tests_prompt(evidence, room), lambda: schema, job.work.seed
        )
        if not isinstance(script := parse_answer(reply).get("script"), str):
            return None
        tests = job.scratch / "tests"
        tests.mkdir()
        (tests / "check.py").write_text(script, errors="replace")
        passed = []
        for name, episode in (("a", a), ("b", b)):
            folder, seconds = job.scratch / name, job.settings.sandbox.timeout_seconds
            await asyncio.to_thread(restore_tree, job.artifacts, episode.workspace, folder)
            run = 'PYTHONPATH=. python "$TESTS_DIR/check.py"'
            passed.append(
                not (await self.sandbox.run(Command(run, folder, seconds, tests=tests))).status
            )
        return float(passed[0] - passed[1])


def _odds_of_yes(reply: Reply) -> float | None:
    said = label(reply.message.content)
    if said not in ("yes", "no"):
        return None
    word = next((token for token in reversed(reply.tokens) if label(token.text) == said), None)
    found = (
        {label(name): each for name, each in reversed(word.alternatives.items())} if word else {}
    )
    if found.keys() >= {"yes", "no"}:
        return found["yes"] - found["no"]
    return log_odds(said == "yes")
