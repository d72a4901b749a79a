"""Which workflow and weights a run has to offer, and the recipe that calls them."""

from massloop.client.history import RunIndex, erasures
from massloop.client.lineage import lineage_of
from massloop.client.source import Source
from massloop.domain.settings import Roles
from massloop.domain.task import Task
from massloop.domain.workflow import Workflow
from massloop.errors import InputError
from massloop.inference.recipe import Recipe
from massloop.state.generation import Generation
from massloop.state.run import Run
from massloop.state.task_state import SHARED
from massloop.v1.events_pb2 import GOAL_LOOP
from massloop.views.lineage import Lineage

_REFUSALS = {
    "revoked": "its mandate has been revoked",
    "rolled_back": "it was rolled back",
    "rejected": "it was rejected",
    "abandoned": "it was abandoned before promotion",
    "unfinished": "it has not been promoted",
}


class NotCallableError(InputError):
    """The run has no one way to answer a new input."""


def best_so_far(run: Run) -> int:
    """The generation in service, or while that is the base, one whose search has got somewhere."""
    latest = run.generations[-1]
    searching = not run.serving and not latest.outcome and shared_workflow(latest)
    return latest.number if searching else run.serving


def shared_workflow(generation: Generation) -> str:
    """The best that a search for all tasks has found, and has any consent that it needs."""
    search = generation.task_states.get(SHARED)
    if search is None:
        return ""
    if search.search:
        return search.search.workflow
    return search.incumbent.workflow if search.is_cleared(search.incumbent.workflow) else ""


def usable(source: Source, index: RunIndex, number: int, verb: str) -> Lineage:
    """Raises InputError for a generation that may not be `verb`."""
    run = index.run
    ready = [each.number for each in run.generations[1:] if each.outcome == "promoted"]
    have = f"it has {', '.join(map(str, ready)) or 'none yet'}"
    if not 0 <= number < len(run.generations):
        raise InputError(f"run {run.id} has not finished generation {number}; {have}")
    lineage = lineage_of(source, index, number)
    searching = lineage.status == "unfinished" and shared_workflow(run.generations[number])
    if not searching and (reason := _REFUSALS.get(lineage.status)):
        if lineage.status == "rejected":
            reason += f" ({run.generations[number].rejection or 'by an approver'})"
        others = "" if lineage.status == "revoked" else f". Of those that can be, {have}"
        raise InputError(f"generation {number} of run {run.id} cannot be {verb}: {reason}{others}")
    return lineage


def recipe_of(source: Source, run: Run, number: int) -> Recipe:
    """Of a generation that is `usable`."""
    generation, erased = run.generations[number], erasures(source)
    rows = (task.task for task in generation.tasks or run.tasks if task.task not in erased)
    task = source.artifacts.get_document(row, Task) if (row := next(rows, None)) else None
    if task is None or task.text is None or run.goal != GOAL_LOOP:
        raise NotCallableError(
            f"run {run.id} is not a run on a list of examples (`tasks.from`), so it cannot answer "
            "a text. Try a workflow on a task folder with massloop execute TASK_DIR"
        )
    promoted = generation.outcome == "promoted"
    workflow = _measured_workflow(run, generation) if promoted else shared_workflow(generation)
    # New weights count only once they are promoted.
    adapter = (generation.weights if promoted else generation.parent).adapter
    settings = run.settings
    if other := settings.other_model("executor"):
        measured_own = promoted and (generation.trained or settings.training.enabled)
        if not measured_own:
            settings, adapter = settings.model_copy(update={"model": other}), ""
    for what, digest in (("workflow", workflow), ("adapter", adapter)):
        if digest in erased:
            raise NotCallableError(f"generation {number}'s {what} is gone: {digest} was erased")
    shared = {"id": "input", "row_id": None, "text": task.text.with_input("")}
    return Recipe(
        run=run.id,
        generation=number,
        promoted=promoted,
        task=task.model_copy(update=shared),
        workflow=source.artifacts.get_document(workflow, Workflow) if workflow else None,
        adapter=adapter or None,
        settings=settings.model_copy(update={"roles": Roles()}),
    )


def _measured_workflow(run: Run, generation: Generation) -> str:
    """Where no row was held out, the one that it would have been measured with."""
    tasks = generation.task_states.values()
    found = {task.first_workflow for task in tasks if task.task.split != "train"}
    if not found and not (generation.trained or run.settings.training.enabled):
        searched = {task.search.workflow for task in tasks if task.search}
        found = searched or {task.workflow or "" for task in run.tasks}
        found = {shared} if (shared := shared_workflow(generation)) else found
    if len(found) > 1:
        raise NotCallableError(
            f"generation {generation.number} of run {run.id} has a workflow for each row, and none "
            "for a new one. Leave out search.strategy, so that the rows share a search"
        )
    return next(iter(found), "")
