"""How each conversation opens, as it is and as a bare episode would have shown it."""

import json
from collections.abc import Iterator, Sequence
from itertools import count

from jinja2 import Environment, PackageLoader, StrictUndefined

from massloop.domain.contract import Contract
from massloop.domain.conversation import Message, ToolCall, Turn
from massloop.domain.documents import encodable
from massloop.domain.records import Handoff
from massloop.domain.task import ANSWER_FILE, Task
from massloop.domain.text_prompts import ANSWER_ALONE, bare_messages, own_text, shared_prompt
from massloop.domain.workflow import Agent, Exemplar, ExemplarCall, Hop, Workflow
from massloop_executor.nearest import shown_exemplars
from massloop_executor.reply_form import ReplyForm
from massloop_executor.rules import stated_rules
from massloop_executor.state import Delegation
from massloop_executor.tools.registry import in_order
from massloop_executor.values import as_text

_TEMPLATES = Environment(
    loader=PackageLoader("massloop_executor"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def _criteria(contract: Contract) -> list[str]:
    return [rule.criterion for rule in stated_rules(contract)]


def _of_reply(criterion: str) -> str:
    return criterion.replace("the report", "the reply").replace(ANSWER_FILE, "the reply")


_TEMPLATES.filters.update(criteria=_criteria, text=as_text, of_reply=_of_reply)


def _render(name: str, **values: object) -> str:
    return encodable(_TEMPLATES.get_template(f"{name}.j2").render(values).strip())


def orchestrator_opening(task: Task, workflow: Workflow | None) -> list[Turn]:
    prompt = Turn(message=Message(role="user", content=task.instruction))
    if workflow is None:
        return [prompt]
    directive = _render(
        "directive",
        reading=workflow.reading,
        agents=workflow.agents,
        hops=workflow.forward_hops(),
        returns=workflow.returns(),
    )
    shown = [each for each in workflow.orchestrator_exemplars if each.not_for != task.id]
    return [*_preamble(directive, shown), prompt]


def worker_opening(
    assignment: str,
    task: str,
    task_id: str,
    agent: Agent | None,
    reading: str | None,
    failed: Handoff | None,
    said: str,
    shown: Sequence[tuple[str, str]],
) -> list[Turn]:
    """`failed` is the handoff that led to a recall, and `said` the report at it."""
    bare = _render("assignment", assignment=assignment, task=task, shown=()) or assignment
    content = _render("assignment", assignment=assignment, task=task, shown=shown) or assignment
    if failed:
        content = _render("recall", prompt=content, recall=failed.recall, report=said)
    message = Message(role="user", content=content)
    prompt = Turn(message=message, bare_content=None if content == bare else bare)
    if agent is None:
        return [prompt]
    system = _render("worker", agent=agent, reading=reading)
    return [*_preamble(system, shown_exemplars(agent, task_id, bare)), prompt]


def text_opening(
    task: Task,
    workflow: Workflow | None,
    agent: Agent | None,
    delegation: Delegation,
    form: ReplyForm,
    embedder: str | None,
    with_tools: bool = False,
) -> list[Turn]:
    """The prompt of a turn with no workspace. What all rows share comes first."""
    *opening, prompt = (Turn(message=message) for message in bare_messages(task))
    content = prompt.message.content
    if workflow and agent:
        system = _render(
            "text_agent",
            shared=shared_prompt(task),
            agent=agent,
            reading=workflow.reading,
            criteria=_criteria(agent.contract.model_copy(update={"files": ()})),
            form=_form_in_words(task, form),
        )
        given = own_text(task)
        exemplars = shown_exemplars(agent, task.id, given, embedder)
        written = (_exemplar_messages if with_tools else _prompts_and_replies)(exemplars)
        messages = (Message(role="system", content=system), *written)
        opening = [Turn(message=message, in_bare=False) for message in messages]
        shown = delegation.briefing.shown if delegation.briefing else ()
        content = _render("assignment", assignment=given, task="", shown=shown) or given
    if delegation.attempts:
        last = delegation.attempts[-1]
        content = _render("text_retry", prompt=content, said=last.said, recall=last.handoff.recall)
    return [*opening, Turn(message=Message(role="user", content=content))]


def _form_in_words(task: Task, form: ReplyForm) -> str:
    if form.choices and task.text and form.choices == task.text.choices:
        return ANSWER_ALONE
    if form.choices:
        return "\n".join(("Reply with only one of:", *form.choices))
    if form.schema is not None and task.contract and form.schema == task.contract.report:
        return ANSWER_ALONE
    return f"Your whole reply meets this JSON Schema: {as_text(form.schema)}" if form.schema else ""


def _prompts_and_replies(exemplars: Sequence[Exemplar]) -> Iterator[Message]:
    for exemplar in exemplars:
        reports = (call.arguments.get("report") for call in exemplar.calls if call.tool == "finish")
        if (reply := exemplar.reply or next(reports, None)) is not None:
            yield Message(role="user", content=exemplar.prompt)
            yield Message(role="assistant", content=as_text(reply))


def result(
    said: str, handoffs: Sequence[Handoff], returns: Sequence[Hop], picked: tuple[str, str] | None
) -> str:
    """What a team's orchestrator is told of one delegation. `picked` is an agent and its report."""
    return _render("result", report=said, handoffs=handoffs, returns=returns, picked=picked)


def _preamble(system: str, shown: Sequence[Exemplar]) -> list[Turn]:
    messages = (Message(role="system", content=system), *_exemplar_messages(shown))
    return [Turn(message=message, in_bare=False) for message in messages]


def _exemplar_messages(exemplars: Sequence[Exemplar]) -> Iterator[Message]:
    numbers = count(1)
    for exemplar in exemplars:
        yield Message(role="user", content=exemplar.prompt)
        finish = ExemplarCall(tool="finish", arguments={"report": exemplar.reply})
        for step in exemplar.calls or (finish,):
            arguments = json.dumps(in_order(step.arguments), ensure_ascii=False)
            call = ToolCall(id=f"demo{next(numbers):05}", name=step.tool, arguments=arguments)
            yield Message(role="assistant", tool_calls=(call,))
            yield Message(role="tool", content=step.result, tool_call_id=call.id)
