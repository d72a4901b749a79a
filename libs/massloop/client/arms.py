"""From what a user calls an arm to what a study needs."""

import re
from collections.abc import Iterable
from pathlib import Path

from massloop.client.connection import Connection
from massloop.client.mandates import find_mandate
from massloop.client.source import Source, run_named
from massloop.domain.settings import Settings
from massloop.domain.study import MAX_ARMS, Arm
from massloop.domain.workflow import Workflow
from massloop.errors import InputError
from massloop.governance.mandate import GrantedTask
from massloop.project.workflows import read_workflow
from massloop.views.documents import GenerationStatus, RunStatus


def arm_named(source: Source, name: str, settings: Settings) -> tuple[Arm, Workflow | None]:
    """With the workflow that must be stored for it, if it comes from a file."""
    if name in ("single", "bare"):
        return Arm(name=name, single=name == "single"), None
    if Path(name).is_file():
        workflow = read_workflow(Path(name), settings)
        arm = Arm(name=Path(name).name[:200], workflow=workflow.digest())
        return arm.model_copy(update=_found_by(source, workflow.digest())), workflow
    if not (parts := re.fullmatch(r"(\w+):(\d{1,9})", name)):
        raise InputError(
            f"{name!r} is not an arm; give single, bare, a workflow file that exists, or "
            "RUN:GENERATION"
        )
    run = run_named(source, parts[1], "loop")
    if run.goal != "loop":
        raise InputError(f"run {run.run} made no generations; massloop status lists the runs")
    if find_mandate(source, run.mandate).status == "suspended":
        raise InputError(f"run {run.run}'s mandate is suspended, so its generations cannot be used")
    theirs, ours = run.settings.model, settings.model
    if (theirs.weights, theirs.revision) != (ours.weights, ours.revision):
        raise InputError(f"run {run.run} has another base model than the config: {theirs.weights}")
    made = next((each for each in standing(run) if each.number == int(parts[2])), None)
    if made is None:
        raise InputError(f"run {run.run} has no generation {parts[2]} that is complete and stands")
    return _arm_of(run, made), None


def standing(run: RunStatus) -> list[GenerationStatus]:
    if run.status == "revoked":
        raise InputError(f"run {run.run}'s mandate is revoked, so its generations cannot be used")
    return [each for each in run.generations if each.status in ("base", "promoted", "searched")]


def generations_of(run: RunStatus, tests: Iterable[GrantedTask]) -> tuple[Arm, ...]:
    """The base and the latest generations that stand, each as the run itself measured it."""
    base, *later = standing(run)
    trained = [each for each in later if each.adapter_digest]
    first = {task.workflow for task in tests}
    # A written mandate lets a study use no workflow.
    if trained or not run.derived_mandate or len(first) != 1:
        return tuple(_arm_of(run, each) for each in (base, *trained[1 - MAX_ARMS :]))
    searched = [each for each in later if "test" in (*each.measurements, *each.outdated)]
    start = _arm_of(run, base).model_copy(update={"workflow": first.pop() if searched else None})
    return (start, *(_arm_of(run, each) for each in searched[1 - MAX_ARMS :]))


def _arm_of(run: RunStatus, made: GenerationStatus) -> Arm:
    """A trained generation works with no workflow. One that was only searched is its workflow."""
    workflows = set(made.workflows.values()) if made.status == "searched" else set()
    if len(workflows) > 1:
        raise InputError(
            f"generation {made.number} of run {run.run} was not trained, and has a workflow for "
            "each task. Export it, and give one of its workflow files as the arm"
        )
    return Arm(
        name=f"{run.run}:{made.number}",
        adapter=made.adapter_digest or made.parent_adapter_digest,
        workflow=workflows.pop() if workflows else None,
        run=run.run,
        generation=made.number,
    )


def _found_by(source: Source, digest: str) -> dict[str, str | int]:
    """The search that found a workflow is part of its bill."""
    for run in source.runs():
        for made in run.generations:
            if digest in made.workflows.values() and digest not in _granted(source, run):
                return {"run": run.run, "generation": made.number}
    return {}


def _granted(source: Source, run: RunStatus) -> set[str | None]:
    return {task.workflow for task in find_mandate(source, run.mandate).terms.tasks}


def store(connection: Connection, workflows: list[Workflow | None]) -> None:
    for workflow in filter(None, workflows):
        connection.artifacts.put_document(workflow)
