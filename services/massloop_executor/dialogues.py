"""New dialogues: each agent's opening turns and tools, with their bare forms."""

from massloop.domain.contract import Contract
from massloop.domain.documents import JsonObject
from massloop.domain.settings import EpisodeSettings
from massloop.domain.task import Task
from massloop.domain.workflow import ORCHESTRATOR, Agent, Workflow
from massloop_executor import prompts
from massloop_executor.reply_form import reply_form
from massloop_executor.rules import reads_report
from massloop_executor.state import Delegation, Dialogue
from massloop_executor.tools.control import (
    any_report,
    choice_report,
    delegate_tool,
    finish_tool,
    text_report,
)
from massloop_executor.tools.registry import workspace_tools


def for_orchestrator(
    settings: EpisodeSettings, task: Task, workflow: Workflow | None, single: bool = False
) -> Dialogue:
    own = workspace_tools(settings)
    delegating = () if single else (delegate_tool(settings),)
    tools = bare = (*own, *delegating, finish_tool(any_report(settings)))
    if workflow:
        contract = task.contract or Contract()
        tools = (
            *(own if settings.orchestration == "free" else ()),
            delegate_tool(settings, [agent.id for agent in workflow.agents]),
            finish_tool(_report_schema(settings, contract, reads_report(contract))),
        )
    turns = prompts.orchestrator_opening(task, workflow)
    return _opened(
        Dialogue(id=ORCHESTRATOR, agent=ORCHESTRATOR, tools=tools, bare_tools=bare, turns=turns)
    )


def for_worker(
    settings: EpisodeSettings, task: Task, workflow: Workflow | None, delegation: Delegation
) -> Dialogue:
    """The delegation's next attempt."""
    agent = workflow.agent(delegation.agent) if workflow else None
    tools = bare = (*workspace_tools(settings), finish_tool(any_report(settings)))
    if workflow and agent:
        report = _report_schema(settings, agent.contract, needs_fields(workflow, agent))
        if delegation.choices:
            report = choice_report(settings, delegation.choices)
        elif task.text:
            form = reply_form(task, workflow, agent)
            report = {"enum": [*form.choices]} if form.choices else form.schema or report
        tools = (*workspace_tools(settings, agent.tools), finish_tool(report))
    last = delegation.attempts[-1] if delegation.attempts else None
    turns = prompts.worker_opening(
        delegation.assignment,
        task.instruction if settings.workers_see_task and not task.text else "",
        task.id,
        agent,
        workflow.reading if workflow else None,
        last.handoff if last else None,
        last.said if last and last.handoff.report is not None else "",
        delegation.briefing.shown if delegation.briefing else (),
    )
    return _opened(delegation.next_dialogue(turns, tools, bare))


def needs_fields(workflow: Workflow, agent: Agent) -> bool:
    """Whether a check or a return looks into the agent's report."""
    returns = any(hop.source == agent.id and hop.when is not None for hop in workflow.hops)
    return returns or agent.picks or reads_report(agent.contract)


def _report_schema(settings: EpisodeSettings, contract: Contract, has_fields: bool) -> JsonObject:
    if contract.report is not None:
        return contract.report
    if has_fields or settings.orchestration == "free":
        return any_report(settings)
    # A small model that is let open an object seldom closes it.
    return text_report(settings)


def _opened(dialogue: Dialogue) -> Dialogue:
    dialogue.opening = len(dialogue.turns)
    dialogue.call_ids = [call.id for turn in dialogue.turns for call in turn.message.tool_calls]
    return dialogue
