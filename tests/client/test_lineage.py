import pytest

from massloop import InputError
from massloop.client.history import index_of
from massloop.client.rebuild import recipe_of
from massloop.client.source import LocalSource
from massloop.domain.settings import Settings
from massloop.method.selection.ranking import select
from massloop.state.events import public_key
from massloop.v1 import governance_pb2 as acts
from massloop.v1.events_pb2 import TaskFinished
from massloop.v1.results_pb2 import EpisodesRanked
from massloop_cli.printing.provenance import lineage_lines
from tests.support.scripted_world import killing
from tests.support.stored_world import StoredWorld
from tests.support.world import KEYS


def recipe(world, number):
    world.saved()
    return recipe_of(index_of(LocalSource(world.home), world.focus), number)


def test_each_link_is_the_event_of_that_number(tmp_path):
    world = StoredWorld(tmp_path, terms={"standing": {}}, search={"iterations": 4}).settle()
    lineage = world.saved().lineage("r", generation=2)

    def at(sequence):
        return world.accepted[sequence - 1]

    assert [(g.number, g.status) for g in lineage.generations] == [
        (1, "superseded"),
        (2, "serving"),
    ]
    assert (lineage.acts[0].type, lineage.acts[0].by) == ("mandate_granted", lineage.founder)
    for made in lineage.generations:
        assert at(made.dataset.sequence).dataset_built.dataset == made.dataset.digest
        assert at(made.promoted_at).generation_promoted.adapter == made.adapter.digest
        assert at(made.consent.sequence).change_approved.subject == made.adapter.digest
        assert (made.consent.approver, made.consent.key) == ("second", public_key(KEYS["approver"]))
        for task in made.tasks:
            task_state = world.run.generations[made.number].task_states[task.task_id]
            assert task.workflows[-1].digest == task_state.search.workflow
            assert [
                e.trajectory for e in task.episodes if e.use == "train"
            ] == task_state.chosen.train
            assert all(at(v.sequence).verdict_reached.verdict == v.digest for v in task.verdicts)
    adopted = [w for g in lineage.generations for t in g.tasks for w in t.workflows]
    assert {w.change_class for w in adopted if w.change} == {"scope_affecting"}
    assert "approved by second" in "\n".join(lineage_lines(lineage))


def test_the_chain_skips_what_was_rejected_or_rolled_back(tmp_path):
    world = StoredWorld(tmp_path, terms={"standing": {}, "limits": {}}, generations=3)
    world.settle(lambda request: request.summary != "promote generation 2 over 1")
    assert not world.act(acts.GenerationRolledBack(to=1, reason="worse"), run="r")
    world.resume(generations=4)
    client = world.settle().saved()

    found = [client.lineage("r", generation=number) for number in range(5)]
    assert [each.status for each in found] == [
        "superseded",
        "superseded",
        "rejected",
        "rolled_back",
        "serving",
    ]
    assert [[g.number for g in each.generations] for each in found] == [
        [],
        [1],
        [1, 2],
        [1, 3],
        [1, 4],
    ]
    assert found[2].generations[-1].consent.answer == "rejected"
    assert found[3].acts[-1].detail == "to generation 1: worse"
    for number in (-1, 5):
        with pytest.raises(InputError, match="it has 0, 1, 2, 3, 4"):
            client.lineage("r", generation=number)
    world.act(acts.MandateRevoked())
    assert world.saved().lineage("r", generation=4).status == "revoked"


def test_a_fork_has_its_parents_work_up_to_the_fork_and_none_after(tmp_path):
    world = StoredWorld(tmp_path).finish()
    assert not world.fork("f", world.sequence_of("dataset_built", 2), training={"rank": 3})
    first, second = world.finish().saved().lineage("f", generation=2).generations

    assert (first.adapter.run, second.dataset.run, second.adapter.run) == ("r", "r", "f")
    assert second.adapter.digest != world.state.runs["r"].generations[2].trained.adapter
    assert (second.consent.answer, second.consent.grants) == ("standing_grant", ["promotion"])
    made = recipe(world, 2)
    used = [Settings.model_validate_json(a.settings_json) for a in (made.building, made.training)]
    assert [settings.training.rank for settings in used] == [16, 3]


def test_a_fork_at_any_event_has_a_whole_lineage_and_recipe(tmp_path):
    world = StoredWorld(tmp_path, terms={"standing": {}}, generations=1).settle()
    asked = world.sequence_of("change_requested", 1)
    for at in (2, 30, world.sequence_of("pairs_chosen", 1), asked, asked + 1):
        world.focus = "r"
        assert not world.fork(f"f{at}x", at)
        world.settle().export(1, tmp_path / str(at))
        task_states = sorted(world.run.generations[1].task_states.items())
        assert recipe(world, 1).building.chosen == [
            task_state.chosen for _, task_state in task_states
        ]


def test_a_recipe_takes_the_recorded_ranking_though_the_method_would_make_another(tmp_path):
    def swap(work):
        ranked = select(work.selection) if work.id == "g1/a/selection-1" else None
        return ranked and EpisodesRanked(train=ranked.validation, validation=ranked.train)

    world = StoredWorld(tmp_path, swap).finish()
    (work,) = (one for one in world.payloads("work_assigned") if one.work.id == "g1/a/selection-1")
    made, swapped = recipe(world, 1), select(work.work.selection).validation
    assert made.building.chosen[0].train == [made.trajectories[name] for name in swapped]
    assert not made.misranked
    with pytest.raises(InputError, match="those with one: 1, 2"):
        recipe(world, 0)


def test_a_recipe_names_a_task_whose_choice_is_not_its_rankings(tmp_path):
    class Contrary(StoredWorld):
        def record(self, payload, *arguments, **header):
            if isinstance(payload, TaskFinished) and payload.task_id == "a":
                payload = TaskFinished(task_id="a", train=payload.validation)
            return super().record(payload, *arguments, **header)

    assert recipe(Contrary(tmp_path, generations=1).finish(), 1).misranked == ["a"]


def test_a_task_whose_trial_of_the_shared_winner_was_skipped_gets_no_blank_link(tmp_path):
    search = {"strategy": "staged", "staged": {"blocks": [], "rounds": 0, "repeats": 1}}
    world = StoredWorld(tmp_path, search=search, generations=1, seed=1)
    killing(world, lambda name: name == "g1/a/trial-0", rounds=40)
    assert list(world.status.set_aside) == ["g1/a/trial-0"]
    a, b = world.saved().lineage("r", generation=1).generations[0].tasks
    assert [link.origin for link in a.workflows] == ["g1/@all/proposal-0"]
    assert a.workflows == b.workflows
