"""What a worker gets from those before it: a workspace, their answers, and a choice among them."""

import asyncio

from massloop.domain.documents import clip
from massloop.domain.workflow import Agent
from massloop_executor.answers import answer_of, as_shown, commonest
from massloop_executor.budget import Ended
from massloop_executor.runtime import Runtime
from massloop_executor.state import Attempt, Briefing, Delegation, Progress
from massloop_executor.workspace import Workspace, describe


def latest(progress: Progress, agent: str) -> Attempt | None:
    """Work that runs side by side is left out, so that timing changes nothing."""
    done = [each for each in progress.delegations if each.agent == agent and each.answered]
    return done[-1].attempts[-1] if done else None


async def workspace_of(runtime: Runtime, agent: Agent | None) -> Workspace:
    if runtime.workflow is None or agent is None or agent.branch is None:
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
    if runtime.workflow is None or delegation.briefing or not (agent.sees or agent.runs):
        return
    limit = runtime.settings.max_tool_output_chars
    with runtime.budget.clock_stopped():
        answers = [
            await asyncio.to_thread(answer_of, runtime.job, other, attempt)
            for name in agent.sees
            if (other := runtime.workflow.agent(name))
            and (attempt := latest(runtime.progress, name))
        ]
    shown = as_shown(answers, 2 * limit)
    async with runtime.workspace.shared():
        if agent.runs:
            ended = await workspace.run(agent.runs, runtime.budget.seconds_left())
            if ended.limit == "workspace":
                raise Ended("workspace_full")
            output = describe(ended, limit) or "(nothing)"
            shown.append((f"`{clip(agent.runs, 200)}` printed", output))
        choices = commonest(answers) if agent.picks else []
        delegation.briefing = Briefing(shown=tuple(shown), choices=tuple(choices))


async def take_over(
    runtime: Runtime, delegation: Delegation, into: Workspace, choice: object
) -> None:
    """Make `into` the chosen branch. A choice outside the majority counts as its first member."""
    choices = delegation.choices
    name = next((each for each in choices if each == choice), choices[0])
    chosen = runtime.workflow.agent(name) if runtime.workflow else None
    # After a recall it has that branch already, and what it has mended there must stand.
    if chosen and chosen.branch and name != delegation.picked:
        await runtime.branches.store()
        into.tree = runtime.progress.branches[chosen.branch]
        await into.restore()
        delegation.picked = name
