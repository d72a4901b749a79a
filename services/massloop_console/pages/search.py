"""Each task's search: its workflows, what differs between them, and the verdicts."""

from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.responses import Response

from massloop.domain.records import Proposal
from massloop.domain.task import Task
from massloop.domain.workflow import Workflow
from massloop.v1.events_pb2 import IncumbentChosen
from massloop.v1.work_pb2 import Feedback
from massloop_console.difference import parts_of
from massloop_console.drawing.graph import Graph, graph_of
from massloop_console.index.tags import change_of, listed
from massloop_console.index.views import last_of
from massloop_console.verdicts import judged
from massloop_console.visit import Visit

_TRIALS_A_PAGE = 8


class Tried(NamedTuple):
    round: IncumbentChosen
    trial: Feedback
    graph: Graph | None
    proposal: Proposal | None
    summary: str
    change: str


def tasks(visit: Visit) -> Response:
    one = visit.generation()
    return visit.page(
        "search",
        generation=one,
        task_rows=visit.paged(visit.run.task_states[one.number].searched, size=15),
    )


def task(visit: Visit) -> Response:
    run, number, task_row = visit.run, visit.generation().number, visit.task_row()
    facts = reversed(run.tagged(listed("incumbent_chosen", number, task_row.id)))
    rounds = [fact.event.incumbent_chosen for fact in facts]
    trials = [(one, trial) for one in rounds for trial in one.trials]
    shown = visit.paged(trials, size=_TRIALS_A_PAGE)
    verdicts = visit.tagged(listed("search verdict", number, task_row.id), size=10)
    best = visit.documents.find(task_row.workflow or task_row.first_workflow, Workflow)
    first_seen = {trial.workflow: trial.iteration for _, trial in reversed(trials)}
    return visit.page(
        "search_task",
        number=number,
        task_row=task_row,
        task=visit.documents.find(task_row.task, Task),
        best=graph_of(best) if best else None,
        trials=shown,
        tried=[_tried(visit, *pair) for pair in shown.rows],
        workflows=sorted((n, digest) for digest, n in first_seen.items() if digest),
        verdicts=verdicts,
        judged=[judged(run, visit.documents, fact.event.attempt.work) for fact in verdicts.rows],
    )


def _tried(visit: Visit, round: IncumbentChosen, trial: Feedback) -> Tried:
    find, work = visit.documents.find, visit.run.work
    workflow, parent = find(trial.workflow, Workflow), find(trial.parent, Workflow)
    proposed = last_of(work(trial.proposal_id), "workflow_proposed")
    reviewed = last_of(work(f"{trial.proposal_id}-review"), "change_classified")
    return Tried(
        round,
        trial,
        graph_of(workflow, parent) if workflow else None,
        find(proposed.event.workflow_proposed.proposal, Proposal) if proposed else None,
        reviewed.event.change_classified.summary if reviewed else "",
        change_of(reviewed.event) if reviewed else "",
    )


def workflow(visit: Visit) -> Response:
    digest, against = visit.named("digest").strip(), visit.named("against").strip()
    after = visit.documents.get(digest, Workflow)
    before = visit.documents.get(against, Workflow) if against else None
    return visit.page(
        "workflow",
        digest=digest,
        against=against,
        graph=graph_of(after, before),
        parts=parts_of(before or after, after),
    )


def verdict(visit: Visit) -> Response:
    if (found := judged(visit.run, visit.documents, visit.named("id"))) is None:
        raise HTTPException(404, f"This run has no verdict {visit.named('id')}.")
    return visit.page("verdict", judged=found)
