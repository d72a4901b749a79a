from types import SimpleNamespace

from massloop.analysis.observations import observe
from massloop.domain.study import Arm, Study
from massloop.method.study import stands_first
from massloop.v1 import events_pb2 as events
from massloop.v1 import results_pb2 as results
from tests.support.world import World, task


def test_a_disqualified_episode_loses_whatever_the_judge_says():
    def answer(work):
        if work.HasField("inspection"):
            return results.EpisodeInspected(disqualified="arm-1" in work.id)
        b_wins = results.WINNER_A if stands_first("t", "arm-1-1") else results.WINNER_B
        return results.VerdictReached(winner=b_wins) if work.HasField("verdict") else None

    world = World([task("t", "test")], answer)
    study = Study(arms=(Arm(name="a"), Arm(name="b")), repeats=1, judged=True)
    started = events.RunStarted(
        goal=events.GOAL_STUDY,
        settings_json=world.settings.to_json(),
        study_json=study.to_json(),
    )
    world.focus = "study"
    assert not world.land(world.record(started))
    episode = SimpleNamespace(handoffs=[], seconds=1, input_tokens=1, output_tokens=1)
    _, (b,) = observe(world.finish().run, SimpleNamespace(get_document=lambda *_: episode))["t"]
    assert b.panel == [0]
