"""From the steps that the method asks for, to a run's queues and its due decisions."""

from collections.abc import Iterable

from massloop.state.run import Run
from massloop.state.steps import Decision, Due, OpenWork, Step, Wait
from massloop.v1.work_pb2 import Work


def call_off(run: Run, held: OpenWork) -> None:
    run.abandoned[held.work.id, held.attempt, held.service] = held.charged
    run.reserve(-held.reserved)


def enqueue(
    run: Run, scope: tuple[int, str], steps: Iterable[Step], after_search: bool = False
) -> None:
    was, decisions = run.decisions.pop(scope, None), list[Decision]()
    for step in steps:
        if isinstance(step, Work):
            queue_work(run, scope[0], step, after_search)
        elif not isinstance(step, Wait):
            decisions.append(step)
    if decisions:
        # One that was due stays so, since its record may be on its way to the log.
        due = was.decision if was and was.decision in decisions else decisions[-1]
        run.decisions[scope] = Due(due, scope[0], run.sequence)


def queue_work(run: Run, generation: int, work: Work, after_search: bool = False) -> None:
    if work.id in run.running:
        return
    waiting = OpenWork(work, generation, run.sequence, after_search=after_search)
    if known := run.shelved.pop(work.id, None):
        # A replica runs each attempt once, so no number may be used again.
        waiting.attempt = known.attempt
        waiting = known if known.work == work else waiting
    if work.id not in (queue := run.queued[waiting.service]):
        queue[work.id] = waiting
