from massloop.state.measured import scores_of
from massloop.state.task_state import Rollout, TaskState
from massloop.v1.results_pb2 import OUTCOME_SET_ASIDE, EpisodeFinished, EpisodeInspected


def track(outcome=0, **inspected):
    played = Rollout("", EpisodeFinished(outcome=outcome), EpisodeInspected(**inspected))
    return TaskState("task", None, measured=played)


def test_a_void_episode_counts_as_zero_and_one_with_no_score_is_left_out():
    tracks = [
        track(measures={"reward": 0.5}),
        track(measures={"reward": 1}, disqualified=True),
        track(OUTCOME_SET_ASIDE),
        track(measure_error="no reward"),
        TaskState("unfinished", None),
    ]
    assert scores_of(tracks) == {"reward": [0.5, 0, 0]}
