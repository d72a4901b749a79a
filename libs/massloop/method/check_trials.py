"""Before a cycle, each new sealed check must reject its known-bad workspace."""

from massloop.method.task_cycle import work_id
from massloop.state.queueing import enqueue
from massloop.state.run import Run
from massloop.v1 import events_pb2 as events
from massloop.v1.work_pb2 import TrialWork, Work

_CHECKS = (0, "/checks")
"""The scope of the stop that an unsound sealed check calls for."""


def checks_are_sound(run: Run) -> bool:
    """Asks for the trials that are lacking, and for a stop if one has failed."""
    scripted = {task.sealed: task for task in run.mandate.tasks if task.scripted and task.sealed}
    trials = [
        Work(
            id=work_id(0, task.id, f"checks-{sealed[-8:]}"),
            task_id=task.id,
            task=task.task,
            trial=TrialWork(sealed=sealed),
        )
        for sealed, task in scripted.items()
        if sealed not in run.tried
    ]
    unsound = [
        events.RunStopped(
            reason=events.STOP_REASON_SEALED_CHECK,
            detail=f"task {task.id}: {', '.join(run.tried[sealed])} did not reject its known-bad "
            "workspace. Mend the check or known_bad/",
        )
        for sealed, task in scripted.items()
        if run.tried.get(sealed)
    ]
    enqueue(run, _CHECKS, [*trials, *unsound[:1]])
    return not trials and not unsound
