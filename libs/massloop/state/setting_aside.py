"""Work that keeps killing its replica: what the method is told in place of its result."""

from google.protobuf.message import Message

from massloop.state.steps import kind_of
from massloop.v1 import results_pb2 as results
from massloop.v1.work_pb2 import Work


def stand_in(work: Work, cause: str) -> Message | None:
    """None for work that the method cannot do without, which stops the run instead."""
    return {
        "episode": results.EpisodeFinished(outcome=results.OUTCOME_SET_ASIDE),
        "verdict": results.VerdictReached(winner=results.WINNER_INVALID, problem=cause),
        "proposal": results.WorkflowProposed(problem=cause),
    }.get(kind_of(work))
