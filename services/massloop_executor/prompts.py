"""How each conversation opens, as it is and as a bare episode would have shown it."""

import json
from collections.abc import Iterator, Sequence
from itertools import count

from jinja2 import Environment, PackageLoader, StrictUndefined

from massloop.domain.contract import Contract
from massloop.domain.conversation import Message, ToolCall, Turn
from massloop.domain.documents import encodable
from massloop.domain.records import Handoff
from massloop.domain.task import Task
from massloop.domain.workflow import Agent, Exemplar, Hop, Workflow
from massloop_executor.rules import stated_rules
from massloop_executor.tools import in_order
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


_TEMPLATES.filters.update(criteria=_criteria, text=as_text)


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
    return [*_preamble(directive, workflow.orchestrator_exemplars, task.id), prompt]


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
    return [*_preamble(system, agent.exemplars, task_id), prompt]


def result(
    said: str, handoffs: Sequence[Handoff], returns: Sequence[Hop], picked: tuple[str, str] | None
) -> str:
    """What a team's orchestrator is told of one delegation. `picked` is an agent and its report."""
    return _render("result", report=said, handoffs=handoffs, returns=returns, picked=picked)


def _preamble(system: str, exemplars: Sequence[Exemplar], task_id: str) -> list[Turn]:
    shown = [exemplar for exemplar in exemplars if exemplar.not_for != task_id]
    messages = (Message(role="system", content=system), *_exemplar_messages(shown))
    return [Turn(message=message, in_bare=False) for message in messages]


def _exemplar_messages(exemplars: Sequence[Exemplar]) -> Iterator[Message]:
    numbers = count(1)
    for exemplar in exemplars:
        yield Message(role="user", content=exemplar.prompt)
        for step in exemplar.calls:
            arguments = json.dumps(in_order(step.arguments), ensure_ascii=False)
            call = ToolCall(id=f"demo{next(numbers):05}", name=step.tool, arguments=arguments)
            yield Message(role="assistant", tool_calls=(call,))
            yield Message(role="tool", content=step.result, tool_call_id=call.id)
