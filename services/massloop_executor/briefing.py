"""What a worker gets from those before it: a workspace, their answers, and a choice among them."""

import asyncio

from massloop.domain.documents import clip
from massloop.domain.workflow import Agent
from massloop_executor.answers import answer_of, as_shown, commonest, most_voted
from massloop_executor.budget import Ended
from massloop_executor.runtime import Runtime
from massloop_executor.state import Attempt, Briefing, Delegation, Progress
from massloop_executor.workspace import Workspace, describe


def latest(progress: Progress, agent: str) -> Attempt | None:
    """Work that runs side by side is left out, so that timing changes nothing."""
    done = [each for each in progress.delegations if each.agent == agent and each.answered]
    return done[-1].attempts[-1] if done else None


async def workspace_of(runtime: Runtime, agent: Agent | None) -> Workspace:
    if not (runtime.workflow and agent and agent.branch and runtime.workspace.opened):
        return runtime.workspace
    before = {hop.source for hop in runtime.workflow.forward_hops() if hop.target == agent.id}
    done = [each for each in runtime.progress.delegations if each.agent in before and each.answered]
    start = done[-1].attempts[-1].workspace if done else runtime.job.task.inputs
    async with runtime.workspace.shared():
        with runtime.budget.clock_stopped():
            return await runtime.branches.open(agent.branch, start)


async def brief(
    runtime: Runtime, agent: Agent, delegation: Delegation, workspace: Workspace
) -> None:
    if runtime.workflow is None or delegation.briefing:
        return
    text = runtime.job.task.text
    names = runtime.workflow.inputs_of(agent) if text else agent.sees
    if not (names or agent.runs):
        return
    limit = runtime.settings.max_tool_output_chars
    with runtime.budget.clock_stopped():
        answers = [
            await asyncio.to_thread(answer_of, runtime.job, other, attempt)
            for name in names
            if (other := runtime.workflow.agent(name))
            and (attempt := latest(runtime.progress, name))
        ]
    choices = commonest(answers) if agent.picks and not text else []
    if agent.picks and text:
        choices = most_voted(answers, exact=bool(text.choices))
        answers = [each for each in answers if each.agent.id in choices]
    shown = as_shown(answers, 2 * limit)
    async with runtime.workspace.shared():
        if agent.runs:
            ended = await workspace.run(agent.runs, runtime.budget.seconds_left())
            if ended.limit == "workspace":
                raise Ended("workspace_full")
            output = describe(ended, limit) or "(nothing)"
            shown.append((f"`{clip(agent.runs, 200)}` printed", output))
        delegation.briefing = Briefing(shown=tuple(shown), choices=tuple(choices))


async def take_over(
    runtime: Runtime, delegation: Delegation, into: Workspace, choice: object
) -> None:
    """Make `into` the chosen branch. A choice outside the majority counts as its first member."""
    choices = delegation.choices
    name = next((each for each in choices if each == choice), choices[0])
    # After a recall it has that branch already, and what it has mended there must stand.
    if name != delegation.picked and await copy_branch(runtime, name, into):
        delegation.picked = name


async def copy_branch(runtime: Runtime, agent: str, into: Workspace) -> bool:
    """False if that agent has no branch."""
    chosen = runtime.workflow.agent(agent) if runtime.workflow else None
    if not (chosen and chosen.branch):
        return False
    await runtime.branches.store()
    into.tree = runtime.progress.branches[chosen.branch]
    await into.restore()
    return True
