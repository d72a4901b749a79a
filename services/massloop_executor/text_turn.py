"""An agent's turn on a text task: one model call, or none for a vote that has a winner.

With tools of the user's own, it is a loop of calls to them that ends in the reply.
"""

import asyncio
from functools import partial

from massloop.adapters.models.port import ContextOverflowError, Request
from massloop.domain.conversation import Message, Turn
from massloop.domain.documents import derive_seed
from massloop.domain.workflow import Agent
from massloop_executor import prompts, replies
from massloop_executor.agent import AgentLoop
from massloop_executor.briefing import latest
from massloop_executor.budget import Ended
from massloop_executor.dialogues import opened, text_tools
from massloop_executor.reply_form import CUT_OFF, ReplyForm, reply_form
from massloop_executor.runtime import Runtime
from massloop_executor.state import Delegation, Dialogue, Ending
from massloop_executor.workspace import Workspace


async def take_turn(
    runtime: Runtime, agent: Agent | None, delegation: Delegation, workspace: Workspace
) -> tuple[Dialogue, Ending]:
    """The delegation's next attempt. Raises Ended when the whole episode is over."""
    task = runtime.job.task
    candidates = _candidates(runtime, delegation)
    form = ReplyForm(tuple(candidates)) if candidates else reply_form(task, runtime.workflow, agent)
    if len(candidates) == 1:
        note = f"{delegation.choices[0]} gave the commonest answer, so no model was asked."
        delegation.dialogue = delegation.next_dialogue(
            [Turn(message=Message(role="system", content=note))]
        )
        delegation.dialogue.ending = Ending(report=form.choices[0])
    elif delegation.dialogue is None:
        embedder = runtime.settings.embedder if agent and agent.nearest else None
        tools = () if agent and agent.picks else text_tools(runtime.job.settings, form, agent)
        opening = partial(
            prompts.text_opening,
            task,
            runtime.workflow,
            agent,
            delegation,
            form,
            embedder,
            bool(tools),
        )
        turns = await asyncio.to_thread(opening) if embedder else opening()
        delegation.dialogue = opened(delegation.next_dialogue(turns, tools, tools))
    dialogue, greedy = delegation.dialogue, _is_greedy(runtime, agent)
    if dialogue.tools:
        loop = AgentLoop(runtime, dialogue, workspace)
        loop.temperature, loop.takes_prose = 0 if greedy else None, True
        ending = await loop.run()
        if isinstance(ending.report, str):
            ending = Ending(report=form.tidied(ending.report.strip()))
        return dialogue, ending
    if dialogue.ending is None:
        dialogue.ending = await _ask(runtime, dialogue, form, greedy)
    if not candidates:
        return dialogue, dialogue.ending
    delegation.picked = candidates.get(str(dialogue.ending.report), delegation.choices[0])
    kept = latest(runtime.progress, delegation.picked)
    assert kept is not None
    return dialogue, Ending(report=kept.said, cut_off=CUT_OFF.name in kept.handoff.failed_checks)


def _candidates(runtime: Runtime, delegation: Delegation) -> dict[str, str]:
    """For one that picks: what it may reply, and whose answer each such reply keeps."""
    text = runtime.job.task.text
    attempts = {name: latest(runtime.progress, name) for name in delegation.choices}
    said = {attempt.said: name for name, attempt in attempts.items() if attempt}
    return said if text and set(said) <= set(text.choices) else {name: name for name in attempts}


def _is_greedy(runtime: Runtime, agent: Agent | None) -> bool:
    """Copies of an agent would all give one answer, so all but the first are sampled."""
    is_copy = runtime.workflow and agent and runtime.workflow.copies_of(agent)[0].id != agent.id
    return runtime.settings.greedy and not (is_copy or runtime.job.work.episode.sampled)


async def _ask(runtime: Runtime, dialogue: Dialogue, form: ReplyForm, greedy: bool) -> Ending:
    messages = tuple(turn.message for turn in dialogue.turns)
    seed = derive_seed(runtime.job.work.seed, dialogue.id)

    def request(tokens: int) -> Request:
        return Request(
            messages,
            tokens,
            seed,
            schema=form.object_schema,
            choices=form.choices,
            temperature=0 if greedy else None,
        )

    try:
        reply = await runtime.budget.chat(runtime.model, request)
    except ContextOverflowError:
        raise Ended("context_full") from None
    except Ended as ended:
        if ended.outcome != "refused" or not any(one.role == "assistant" for one in messages):
            raise
        # What it objects to may be another row, shown as an exemplar.
        *earlier, last = dialogue.turns
        dialogue.turns = [*(turn for turn in earlier if turn.message.role == "system"), last]
        dialogue.opening = len(dialogue.turns)
        return await _ask(runtime, dialogue, form, greedy)
    cleaned = replies.cleaned(reply.message)
    message = Message(role="assistant", content=cleaned.content, reasoning=cleaned.reasoning)
    dialogue.turns.append(Turn(message=message, sample=replies.sample_of(reply)))
    dialogue.replies += 1
    return Ending(report=form.tidied(message.content.strip()), cut_off=reply.finish == "length")
