"""Scores for a text task's possible answers, from how likely the model finds them.

A small model that is held to a list mostly picks by the first token, and favours one answer
whatever the input. What it knows shows in the likelihood of whole answers, with that divided out.

forward   the answer after the input, less its likelihood in general. That takes out a bias towards
          a common answer, and towards a short one.
reverse   the input after the answer. Every answer is scored on the same text, so neither arises.

Neither shows the list, so no position is favoured.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from massloop.adapters.models.port import NoLikelihoodsError, Reply, Request, ask_all
from massloop.domain.conversation import Message
from massloop.domain.task import TextInput
from massloop.domain.workflow import View

SHORTLIST = 5
"""How many of the likeliest answers a later view is spent on."""
LEAD = "The answer is:"
_BLANK = "N/A"
_LINE_TOKENS = 24

Scores = dict[str, float]
"""Log-odds by answer, up to a constant."""


def shortlist(scores: Scores) -> list[str]:
    return sorted(scores, key=lambda answer: -scores[answer])[:SHORTLIST]


@dataclass(frozen=True)
class Viewer:
    """Its methods raise NoLikelihoodsError, and whatever `chat` does."""

    chat: Callable[[Request], Awaitable[Reply]]
    instruction: str
    text: TextInput

    async def scores(self, view: View, answers: Sequence[str], bias: Mapping[str, float]) -> Scores:
        """Where `bias` lacks an answer, it is measured with the question left blank."""
        context, question = self.text.context_and_question()
        if view == "reverse":
            found = zip(answers, await ask_all(self._reverse, answers), strict=True)
            return {answer: round(reply.likelihoods[0], 4) for answer, reply in found}
        likely = await self.forward(answers, context + question)
        if not likely.keys() <= bias.keys():
            bias = await self.forward(answers, context + _BLANK)
        return {answer: round(likely[answer] - bias[answer], 4) for answer in answers}

    async def forward(self, answers: Sequence[str], given: str) -> Scores:
        """With no bias taken out."""
        asked = (Message(role="user", content=given), Message(role="assistant", content=LEAD))
        reply = await self._ask(asked, [f" {self._spoken(each)}" for each in answers])
        return dict(zip(answers, reply.likelihoods, strict=True))

    async def _reverse(self, answer: str) -> Reply:
        question = self.text.context_and_question()[1]
        return await self._ask([self._after(answer)], [f"\n\n{question}"])

    async def question_for(self, answer: str, seed: int) -> str:
        """One line that the reverse view finds likely. It starts as this row's own does."""
        start = "".join(self.text.context_and_question()[1].split()[:1])
        messages = (
            Message(role="system", content=self.instruction),
            self._after(answer, f"\n\n{start}"),
        )
        reply = await self.chat(Request(messages, _LINE_TOKENS, seed, continues=True))
        return start + reply.message.content.partition("\n")[0].rstrip()

    def _after(self, answer: str, more: str = "") -> Message:
        context = self.text.context_and_question()[0]
        return Message(role="user", content=f"{context}Answer: {self._spoken(answer)}{more}")

    async def _ask(self, messages: Sequence[Message], texts: list[str]) -> Reply:
        system = Message(role="system", content=self.instruction)
        reply = await self.chat(Request((system, *messages), 1, 0, continuations=tuple(texts)))
        if not reply.likelihoods:
            raise NoLikelihoodsError(
                "an agent with a `view` needs the likelihoods of given texts, which this model's "
                "server does not give. Serve the model with vLLM, or run it in the process."
            )
        return reply

    def _spoken(self, answer: str) -> str:
        """A class such as `card_arrival` is scored as the words that it stands for."""
        return answer.replace("_", " ") if answer in self.text.choices else answer
