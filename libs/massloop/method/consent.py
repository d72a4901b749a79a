"""Asking for consent to a change."""

from massloop.governance.changes import change_id, covering
from massloop.method.steps import WAIT, Asks
from massloop.state.run import Run
from massloop.state.task_state import Change
from massloop.v1.governance_pb2 import ChangeRequested, StandingGrantUsed


def consent(run: Run, asked: dict[str, Change], request: ChangeRequested) -> Asks[Change]:
    """Put a change on record, and give its answer once a standing grant or an approver has."""
    change = asked.get(request.origin)
    if change is None:
        request.change = change_id(run.id, request.origin)
        yield request
    elif change.approved is not None:
        return change
    elif grants := covering(run.mandate.standing, change.request):
        name, task_id = change.request.change, request.task_id
        yield StandingGrantUsed(change=name, task_id=task_id, grants=grants)
    else:
        yield WAIT
    return None
