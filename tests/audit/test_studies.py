from massloop.domain.study import Arm, Study
from massloop.v1.events_pb2 import GOAL_STUDY, RunStarted
from tests.support.recorded import Recorded


def test_the_bundle_of_a_comparison_verifies_with_the_workflow_of_its_arm(tmp_path):
    world = Recorded()
    arms = (Arm(name="bare"), Arm(name="team", workflow=world.store.workflow("from a file")))
    study = Study(arms=arms, repeats=1).to_json()
    world.focus, settings = "study", world.settings.to_json()
    started = RunStarted(goal=GOAL_STUDY, settings_json=settings, study_json=study)
    assert not world.land(world.record(started))
    assert world.audit(tmp_path / "bundle.zip").problems == []
