"""One delegation: a worker's attempts, each ending in a gate, a snapshot and perhaps a recall."""

from massloop.domain.documents import clip
from massloop.domain.records import CheckResult, Handoff
from massloop.v1 import results_pb2
from massloop_executor import briefing, dialogues, gates
from massloop_executor.agent import AgentLoop
from massloop_executor.rules import Evidence
from massloop_executor.runtime import Runtime
from massloop_executor.state import Attempt, Delegation, Dialogue, Ending
from massloop_executor.tools import any_report
from massloop_executor.values import as_text
from massloop_executor.workspace import Workspace

NO_REPORT = "No report."
MAX_LOOPS = 2
EVENT_DETAIL_CHARS = 500
EVENT_DETAILS_CHARS = 10_000


async def carry_out(runtime: Runtime, delegation: Delegation) -> None:
    agent = runtime.workflow.agent(delegation.agent) if runtime.workflow else None
    workspace = await briefing.workspace_of(runtime, agent)
    if agent:
        await briefing.brief(runtime, agent, delegation, workspace)
    while not delegation.settled:
        dialogue = delegation.dialogue = delegation.dialogue or dialogues.for_worker(
            runtime.settings, runtime.job.task, runtime.workflow, delegation
        )
        ending = await AgentLoop(runtime, dialogue, workspace).run()
        # Events are reported inside too, so that the last one names the latest snapshot.
        async with runtime.workspace.alone():
            handoff = await _gate(runtime, delegation, dialogue, ending, workspace)
            with runtime.budget.clock_stopped():
                await _hand_off(runtime, delegation, dialogue, ending, handoff)


def loops_of(runtime: Runtime, agent: str) -> int:
    """How many of an agent's attempts in this episode ended in a loop."""
    return sum(
        gates.failure_rule("loop").name in attempt.handoff.failed_checks
        for delegation in runtime.progress.delegations
        if delegation.agent == agent
        for attempt in delegation.attempts
    )


async def _gate(
    runtime: Runtime,
    delegation: Delegation,
    dialogue: Dialogue,
    ending: Ending,
    workspace: Workspace,
) -> Handoff:
    settings, workflow, report = runtime.settings, runtime.workflow, ending.report
    agent = workflow.agent(delegation.agent) if workflow else None
    rules = [gates.failure_rule(ending.failure)] if ending.failure else []
    if workflow and agent and not ending.failure:
        has_fields = dialogues.needs_fields(workflow, agent)
        report = gates.decoded(report, agent.contract.report, has_fields)
        rules = gates.handoff_rules(agent.contract, report, any_report(settings))
    if delegation.choices:
        with runtime.budget.clock_stopped():
            await briefing.take_over(runtime, delegation, workspace, gates.choice_in(report))
        rules += [] if ending.failure else [gates.majority_rule(delegation.choices)]
    seen = Evidence(report, workspace.files, runtime.job.task.instruction)
    checks = await gates.check(rules, seen, workspace, runtime.budget.seconds_left)
    handoff = Handoff(
        agent=delegation.agent, conversation=dialogue.id, report=report, checks=checks
    )
    if not handoff.failed_checks:
        return handoff
    # A command that the episode's own time cut short says nothing about the work.
    await runtime.budget.check_time()
    retry = len(delegation.attempts) + 1
    stuck = ending.failure == "loop" and loops_of(runtime, delegation.agent) + 1 >= MAX_LOOPS
    if agent is None or settings.contracts == "advisory" or retry > settings.max_retries or stuck:
        return handoff
    recall = gates.recall(agent.id, rules, checks, retry, settings.max_retries)
    return handoff.model_copy(update={"recall": recall})


async def _hand_off(
    runtime: Runtime, delegation: Delegation, dialogue: Dialogue, ending: Ending, handoff: Handoff
) -> None:
    settings = runtime.settings
    tree = await runtime.workspace.store()
    await runtime.branches.store()
    agent = runtime.workflow.agent(delegation.agent) if runtime.workflow else None
    last = await runtime.store_conversation(dialogue.conversation())
    said = "" if ending.failure else as_text(ending.report).strip()
    passed = not handoff.failed_checks
    delegation.attempts.append(
        Attempt(
            handoff=handoff,
            conversations=(*dialogue.earlier, last),
            recalled=bool(ending.failure) or (not passed and settings.contracts == "enforced"),
            said=clip(said, max(settings.max_message_chars, settings.max_tool_output_chars))
            or NO_REPORT,
            workspace=runtime.progress.branches[agent.branch] if agent and agent.branch else tree,
        )
    )
    delegation.dialogue = None
    snapshot = await runtime.store_snapshot(tree)
    limit = min(EVENT_DETAIL_CHARS, EVENT_DETAILS_CHARS // max(1, len(handoff.failed_checks)))
    checks = [_as_event(check, limit) for check in handoff.checks]
    # The recall goes first: an attempt that resumes from this snapshot would never report it.
    if handoff.recall:
        await runtime.job.report(results_pb2.RecallIssued(**handoff.recall.model_dump()))
    await runtime.job.report(
        results_pb2.HandoffChecked(
            agent=handoff.agent, passed=passed, checks=checks, snapshot=snapshot
        )
    )


def _as_event(check: CheckResult, limit: int) -> results_pb2.CheckResult:
    return results_pb2.CheckResult(**{**check.model_dump(), "detail": clip(check.detail, limit)})
