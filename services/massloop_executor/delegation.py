"""One delegation: a worker's attempts, each ending in a gate, a snapshot and perhaps a recall."""

from massloop.domain.documents import clip
from massloop.domain.records import CheckResult, Handoff
from massloop.v1 import results_pb2
from massloop_executor import briefing, dialogues, gates
from massloop_executor.agent import AgentLoop
from massloop_executor.rules import Evidence
from massloop_executor.stage import Stage
from massloop_executor.state import Attempt, Delegation, Dialogue, Ending
from massloop_executor.tools import any_report
from massloop_executor.values import as_text
from massloop_executor.workspace import Workspace

NO_REPORT = "No report."
MAX_LOOPS = 2
EVENT_DETAIL_CHARS = 500
EVENT_DETAILS_CHARS = 10_000


async def carry_out(stage: Stage, delegation: Delegation) -> None:
    agent = stage.workflow.agent(delegation.agent) if stage.workflow else None
    workspace = await briefing.workspace_of(stage, agent)
    if agent:
        await briefing.brief(stage, agent, delegation, workspace)
    while not delegation.settled:
        dialogue = delegation.dialogue = delegation.dialogue or dialogues.for_worker(
            stage.settings, stage.job.task, stage.workflow, delegation
        )
        ending = await AgentLoop(stage, dialogue, workspace).run()
        # Events are reported inside too, so that the last one names the latest snapshot.
        async with stage.workspace.alone():
            handoff = await _gate(stage, delegation, dialogue, ending, workspace)
            with stage.budget.clock_stopped():
                await _hand_off(stage, delegation, dialogue, ending, handoff)


def loops_of(stage: Stage, agent: str) -> int:
    """How many of an agent's attempts in this episode ended in a loop."""
    return sum(
        gates.failure_rule("loop").name in attempt.handoff.failed_checks
        for delegation in stage.progress.delegations
        if delegation.agent == agent
        for attempt in delegation.attempts
    )


async def _gate(
    stage: Stage, delegation: Delegation, dialogue: Dialogue, ending: Ending, workspace: Workspace
) -> Handoff:
    settings, workflow, report = stage.settings, stage.workflow, ending.report
    agent = workflow.agent(delegation.agent) if workflow else None
    rules = [gates.failure_rule(ending.failure)] if ending.failure else []
    if workflow and agent and not ending.failure:
        has_fields = dialogues.needs_fields(workflow, agent)
        report = gates.decoded(report, agent.contract.report, has_fields)
        rules = gates.handoff_rules(agent.contract, report, any_report(settings))
    if delegation.choices:
        with stage.budget.clock_stopped():
            await briefing.take_over(stage, delegation, workspace, gates.choice_in(report))
        rules += [] if ending.failure else [gates.majority_rule(delegation.choices)]
    seen = Evidence(report, workspace.files, stage.job.task.instruction)
    checks = await gates.check(rules, seen, workspace, stage.budget.seconds_left)
    handoff = Handoff(
        agent=delegation.agent, conversation=dialogue.id, report=report, checks=checks
    )
    if not handoff.failed_checks:
        return handoff
    # A command that the episode's own time cut short says nothing about the work.
    await stage.budget.check_time()
    retry = len(delegation.attempts) + 1
    stuck = ending.failure == "loop" and loops_of(stage, delegation.agent) + 1 >= MAX_LOOPS
    if agent is None or settings.contracts == "advisory" or retry > settings.max_retries or stuck:
        return handoff
    recall = gates.recall(agent.id, rules, checks, retry, settings.max_retries)
    return handoff.model_copy(update={"recall": recall})


async def _hand_off(
    stage: Stage, delegation: Delegation, dialogue: Dialogue, ending: Ending, handoff: Handoff
) -> None:
    settings = stage.settings
    tree = await stage.workspace.store()
    await stage.branches.store()
    agent = stage.workflow.agent(delegation.agent) if stage.workflow else None
    last = await stage.store_conversation(dialogue.conversation())
    said = "" if ending.failure else as_text(ending.report).strip()
    passed = not handoff.failed_checks
    delegation.attempts.append(
        Attempt(
            handoff=handoff,
            conversations=(*dialogue.earlier, last),
            recalled=bool(ending.failure) or (not passed and settings.contracts == "enforced"),
            said=clip(said, max(settings.max_message_chars, settings.max_tool_output_chars))
            or NO_REPORT,
            workspace=stage.progress.branches[agent.branch] if agent and agent.branch else tree,
        )
    )
    delegation.dialogue = None
    snapshot = await stage.store_snapshot(tree)
    limit = min(EVENT_DETAIL_CHARS, EVENT_DETAILS_CHARS // max(1, len(handoff.failed_checks)))
    checks = [_as_event(check, limit) for check in handoff.checks]
    # The recall goes first: an attempt that resumes from this snapshot would never report it.
    if handoff.recall:
        await stage.job.report(results_pb2.RecallIssued(**handoff.recall.model_dump()))
    await stage.job.report(
        results_pb2.HandoffChecked(
            agent=handoff.agent, passed=passed, checks=checks, snapshot=snapshot
        )
    )


def _as_event(check: CheckResult, limit: int) -> results_pb2.CheckResult:
    return results_pb2.CheckResult(**{**check.model_dump(), "detail": clip(check.detail, limit)})
