"""What a model reads of a text task. All that its rows share comes first, for a prefix cache."""

import json

from massloop.domain.conversation import Conversation, Message, Trajectory, Turn
from massloop.domain.task import Task

ANSWER_ALONE = "Reply with the answer alone."


def bare_messages(task: Task) -> tuple[Message, ...]:
    """The one call of an episode with no workflow, which is also the prompt that is trained on."""
    if not (task.text and task.text.input):
        return (Message(role="user", content=_bare_instruction(task)),)
    return (
        Message(role="system", content=_bare_instruction(task)),
        Message(role="user", content=task.text.input),
    )


def answered(task: Task, reply: str, by: str) -> Trajectory:
    """The bare prompt with a reply that no episode gave, as something to train on."""
    prompt = (Turn(message=message) for message in bare_messages(task))
    turns = (*prompt, Turn(message=Message(role="assistant", content=reply), supervised=True))
    only = Conversation(id=by, agent=by, tools=(), bare_tools=(), turns=turns)
    return Trajectory(task_id=task.id, conversations=(only,))


def shared_prompt(task: Task) -> str:
    """The instruction and the form of the answer, with which every agent's prompt begins."""
    return "\n\n".join(filter(None, (task.instruction, _answer_form(task))))


def own_text(task: Task) -> str:
    """What sets it apart from the other rows of its list."""
    return (task.text and task.text.input) or task.instruction


def task_text(task: Task) -> str:
    """A task of either kind as one text, for whoever reads it whole."""
    if task.text is None:
        return task.instruction
    return "\n\n".join(filter(None, (shared_prompt(task), task.text.input)))


def standard_input(task: Task) -> str:
    """What an outside agent reads."""
    return "\n\n".join(each.content for each in bare_messages(task))


def _bare_instruction(task: Task) -> str:
    return shared_prompt(task) + (f"\n\n{ANSWER_ALONE}" if _answer_form(task) else "")


def _answer_form(task: Task) -> str:
    if task.text and task.text.marker:
        return "The answer is one of those that the input lists."
    if task.text and task.text.choices:
        return "\n".join(("The answer is one of:", *task.text.choices))
    if task.contract and task.contract.report is not None:
        schema = json.dumps(task.contract.report, ensure_ascii=False)
        return f"The answer meets this JSON Schema: {schema}"
    return ""
