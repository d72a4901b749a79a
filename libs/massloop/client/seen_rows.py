"""Splits are drawn, so a second draw may test a model on the rows that the first trained it on."""

from collections import defaultdict
from collections.abc import Iterator

from massloop.client.source import Source
from massloop.domain.scorers.forms import folded
from massloop.domain.task import Task
from massloop.errors import InputError
from massloop.project.sources import Project


def refuse_seen_rows(source: Source, run: str, project: Project) -> None:
    """Raises if `project` is measured on an input that `run`, or a parent of it, learnt from."""
    measured = {folded(t.text.input): t.id for t in project.tasks if t.text and t.split != "train"}
    if not measured:
        return
    if seen := sorted(measured[text] for text in measured.keys() & _train_inputs(source, run)):
        raise InputError(
            f"{len(seen):,} of the holdout and test rows, such as {seen[0]}, were train rows for "
            f"run {run} or its parents, so they cannot score it. Use that run's seed and "
            "tasks.sample, or give those splits files of their own under tasks.from"
        )


def refuse_shown_rows(project: Project) -> None:
    """Raises if a holdout or test row would be shown as an exemplar in its own episode."""
    measured = defaultdict[str, list[str]](list)
    for task in project.tasks:
        if task.text and task.text.input and task.split != "train":
            measured[folded(task.text.input)].append(task.id)
    workflows = {id(task.workflow): task.workflow for task in project.tasks if task.workflow}
    shown = {
        name
        for workflow in workflows.values()
        for agent in workflow.agents
        for exemplar in agent.exemplars
        for name in measured.get(folded(exemplar.prompt), ())
        if name != exemplar.not_for
    }
    if shown:
        raise InputError(
            f"{len(shown):,} of the holdout and test rows, such as {min(shown)}, are among the "
            "workflow's exemplars, so they cannot score it. Remove those exemplars, or give those "
            "splits files of their own under tasks.from"
        )


def _train_inputs(source: Source, run: str) -> Iterator[str]:
    known = {status.mandate: status.terms for status in source.mandates()}
    terms = known.get(source.status(run).mandate)
    while terms:
        for granted in terms.tasks:
            if granted.split == "train":
                task = source.artifacts.get_document(granted.task, Task)
                yield folded(task.text.input if task.text else task.instruction)
        terms = known.get(terms.ancestor.mandate) if terms.ancestor else None
