"""The turn of an agent with a view, which scores a task's choices and writes nothing."""

import math

from massloop.adapters.models.port import ContextOverflowError, Reply, Request
from massloop.adapters.models.views import Scores, Viewer, shortlist
from massloop.domain.conversation import Message, Turn
from massloop.domain.workflow import Agent, View
from massloop.errors import FatalError
from massloop_executor.briefing import latest
from massloop_executor.budget import Ended
from massloop_executor.runtime import Runtime
from massloop_executor.state import Delegation, Dialogue, Ending


async def score_choices(
    runtime: Runtime, agent: Agent, view: View, delegation: Delegation
) -> tuple[Dialogue, Ending]:
    """After other agents, it scores only the choices that they find likeliest. Raises Ended."""
    text = runtime.job.task.text
    if not (text and text.choices and runtime.workflow):
        raise FatalError(
            f"agent {agent.id} has a view, and task {runtime.job.task.id} has no choices to score; "
            "remove the view, or set tasks.choices"
        )

    async def chat(request: Request) -> Reply:
        return await runtime.budget.chat(runtime.model, lambda _: request)

    attempts = (latest(runtime.progress, name) for name in runtime.workflow.inputs_of(agent))
    earlier = [attempt.scores for attempt in attempts if attempt]
    choices = shortlist(_summed(earlier)) if earlier else text.choices
    try:
        own = await Viewer(chat, agent.instruction, text).scores(view, choices, agent.bias)
    except ContextOverflowError:
        raise Ended("context_full") from None
    scores = _summed([*earlier, own])
    best = shortlist(scores)
    note = f"No reply was written. With the {view} view, the log-odds of the likeliest choices are:"
    lines = (f"{choice}: {scores[choice] - scores[best[0]]:.2f}" for choice in best)
    said = Message(role="system", content="\n".join((note, *lines)))
    return delegation.next_dialogue([Turn(message=said)]), Ending(report=best[0], scores=scores)


def _summed(parts: list[Scores]) -> Scores:
    """Of the choices that all have scored, or else that the first has."""
    choices = [one for one in parts[0] if all(one in part for part in parts)]
    return {one: round(math.fsum(part[one] for part in parts), 4) for one in choices} or parts[0]
