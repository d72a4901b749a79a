"""New dialogues: each agent's opening turns and tools, with their bare forms."""

from massloop.domain.contract import Contract
from massloop.domain.conversation import Tool
from massloop.domain.documents import JsonObject
from massloop.domain.settings import EpisodeSettings, Settings
from massloop.domain.task import Task
from massloop.domain.workflow import ORCHESTRATOR, Agent, Workflow
from massloop_executor import prompts
from massloop_executor.reply_form import ReplyForm, reply_form
from massloop_executor.rules import reads_report
from massloop_executor.state import Delegation, Dialogue
from massloop_executor.tools.control import (
    any_report,
    choice_report,
    delegate_tool,
    finish_tool,
    text_report,
)
from massloop_executor.tools.port import STRING
from massloop_executor.tools.registry import offered_tools


def for_orchestrator(
    run: Settings,
    task: Task,
    workflow: Workflow | None,
    single: bool = False,
    served: tuple[Tool, ...] = (),
) -> Dialogue:
    settings, own = run.episode, (*offered_tools(run), *served)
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
    return opened(
        Dialogue(id=ORCHESTRATOR, agent=ORCHESTRATOR, tools=tools, bare_tools=bare, turns=turns)
    )


def for_worker(
    run: Settings,
    task: Task,
    workflow: Workflow | None,
    delegation: Delegation,
    served: tuple[Tool, ...] = (),
) -> Dialogue:
    """The delegation's next attempt. A workflow cannot name `served`, the task's own tools."""
    settings, agent = run.episode, workflow.agent(delegation.agent) if workflow else None
    tools = bare = (*offered_tools(run), *served, finish_tool(any_report(settings)))
    if workflow and agent:
        report = _report_schema(settings, agent.contract, needs_fields(workflow, agent))
        if delegation.choices:
            report = choice_report(settings, delegation.choices)
        elif task.text:
            form = reply_form(task, workflow, agent)
            report = {"enum": [*form.choices]} if form.choices else form.schema or report
        served = () if agent.tools == () else served
        tools = (*offered_tools(run, agent.tools), *served, finish_tool(report))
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
    return opened(delegation.next_dialogue(turns, tools, bare))


def text_tools(run: Settings, form: ReplyForm, agent: Agent | None = None) -> tuple[Tool, ...]:
    """For a turn on a text task: the user's own tools and `finish`, or none at all."""
    chosen = run.own_tools if agent is None or agent.tools is None else agent.tools
    own = offered_tools(run, [*chosen])
    report: JsonObject = {"enum": [*form.choices]} if form.choices else form.schema or STRING
    return (*own, finish_tool(report, "End with your reply.")) if own else ()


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


def opened(dialogue: Dialogue) -> Dialogue:
    dialogue.opening = len(dialogue.turns)
    dialogue.call_ids = [call.id for turn in dialogue.turns for call in turn.message.tool_calls]
    return dialogue
