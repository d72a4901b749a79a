"""Giving the loop the answers of its training tasks, as exemplars and as things to train on."""

from collections.abc import Iterable

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.domain.records import Example, Examples
from massloop.domain.scorers.registry import scorer_for
from massloop.domain.task import SealedChecks, Task
from massloop.domain.text_prompts import answered, own_text
from massloop.governance.mandate import GrantedTask
from massloop.v1.results_pb2 import Label, LabelsReleased


def release_labels(
    tasks: Iterable[GrantedTask],
    artifacts: ArtifactStore,
    sealed: ArtifactStore,
    *,
    tools: bool = False,
) -> LabelsReleased:
    """With `tools` no label is all there is to learn, since it does not show which to call."""
    released, rows = LabelsReleased(), []
    for granted in tasks:
        task = artifacts.get_document(granted.task, Task)
        if not (task.text and granted.sealed):
            continue
        if reply := _right_reply(task, sealed.get_document(granted.sealed, SealedChecks)):
            rows.append(Example(task_id=task.id, input=own_text(task), answer=reply))
            trajectory = artifacts.put_document(answered(task, reply, "label"))
            label = Label(
                trajectory=trajectory,
                length=len(reply),
                complete=bool(task.text.choices) and not tools,
            )
            released.labels[task.id].CopyFrom(label)
    if rows:
        released.examples = artifacts.put_document(Examples(rows=tuple(rows)))
    return released


def _right_reply(task: Task, checks: SealedChecks) -> str:
    """The answer as a model should write it. Empty if it would not count, as under a pattern."""
    choices = task.text.choices if task.text else ()
    if not (answer := (checks.answer or "").strip()):
        return ""
    is_right = scorer_for(checks.match, choices)
    replies = [answer] if answer in choices or not choices else choices
    return next((reply for reply in replies if is_right(reply, answer)), "")
