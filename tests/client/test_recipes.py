import pytest

from massloop import InputError, load
from massloop.audit.statement import check_statement
from massloop.client.recipes import best_so_far, recipe_of
from massloop.client.source import LocalSource
from massloop.state.task_state import SHARED
from massloop.v1 import governance_pb2 as acts
from massloop.v1.results_pb2 import WorkflowProposed
from tests.support.stored_world import StoredWorld

ROW = {"input": "a private row", "template": "text"}
STAGES = {"blocks": [], "rounds": 1, "topologies": 0, "repeats": 1}
SEARCH = {"search": {"strategy": "staged", "staged": STAGES}, "generations": 1}
ONLY_SEARCH = {**SEARCH, "training": {"enabled": False}}


def searching(folder, **options):
    """Every proposal is valid, and needs no consent."""

    def answer(work):
        if work.HasField("review"):
            return acts.ChangeClassified(change_class=1, aspects=["wording"], agents=1)
        return work.HasField("proposal") and WorkflowProposed(workflow=world._workflow(work.id))

    return (world := StoredWorld(folder, answer, **options))


def names(folder):
    return {path.name for path in folder.iterdir()}


def until(world, condition):
    while not condition(world.run.generations[-1]):
        assert world.run.active, world.status.detail
        world.control(world.due())
        if world.in_flight:
            world.land(world.in_flight.pop(0))
    return world


def test_a_trained_generation_answers_with_its_adapter_and_no_workflow(tmp_path):
    world = searching(tmp_path, text=ROW, **SEARCH).finish()
    out = world.export(None, tmp_path / "out")
    recipe = load(out).recipe
    assert (recipe.adapter, recipe.workflow) == (world.run.generations[1].trained.adapter, None)
    assert "workflow.yaml" in names(out)
    assert "workflows" not in names(out)
    assert "private" not in (out / "predictor.json").read_text()
    assert check_statement(out, [world.state.founder]).ok


def test_a_run_that_stopped_gives_its_best_so_far_and_claims_no_promotion(tmp_path):
    world = searching(tmp_path, text=ROW, **SEARCH)
    first = load(world.export(None, tmp_path / "first")).recipe
    assert (first.generation, first.workflow, first.adapter) == (0, None, None)

    until(world, lambda latest: latest.held[SHARED].incumbent.workflow)
    out = world.export(None, tmp_path / "searching")
    best = world.run.generations[1].held[SHARED].incumbent.workflow
    assert load(out).recipe.workflow.digest() == best
    assert names(out) == {"README.md", "predictor.json", "workflow.yaml"}
    assert "has not been promoted" in (out / "README.md").read_text()

    until(world, lambda latest: latest.trained)
    assert not world.run.serving
    assert load(world.export(None, tmp_path / "trained")).recipe.adapter is None


def test_a_search_on_trained_weights_takes_them_along(tmp_path):
    world = searching(tmp_path, text=ROW, **SEARCH | {"generations": 2})
    until(world, lambda latest: latest.number == 2 and latest.held[SHARED].incumbent.workflow)
    assert best_so_far(world.run) == 1
    out = world.export(2, tmp_path / "out")
    assert "parent-adapter" in names(out)
    assert load(out).recipe.adapter == world.run.generations[1].trained.adapter


def test_a_search_answers_with_the_model_that_ran_its_episodes(tmp_path):
    roles = {"executor": {"name": "other"}}
    world = searching(tmp_path, text=ROW, roles=roles, **ONLY_SEARCH).finish()
    world.saved()
    assert recipe_of(LocalSource(world.home), world.run, 1).settings.model.name == "other"


def test_task_folders_find_a_shared_workflow_under_their_own_names(tmp_path):
    world = searching(tmp_path, **SEARCH).finish()
    out = world.export(1, tmp_path / "out")
    assert {path.resolve() for path in (out / "workflows").iterdir()} == {out / "workflow.yaml"}
    assert check_statement(out, [world.state.founder]).ok
    with pytest.raises(InputError, match="not a run on a list"), world.saved().predictor():
        pass


@pytest.mark.parametrize(
    ("act", "run", "refusal"),
    [(acts.GenerationRolledBack(to=0), "r", "rolled back"), (acts.MandateRevoked(), "", "revoked")],
)
def test_what_is_withdrawn_is_not_called(tmp_path, act, run, refusal):
    world = searching(tmp_path, text=ROW, **SEARCH).finish()
    assert not world.act(act, run=run)
    with pytest.raises(InputError, match=refusal), world.saved().predictor(generation=1):
        pass
