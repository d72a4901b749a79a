import json
from collections import Counter

import pytest

from massloop.domain.blocks import team_size
from massloop.method.search import topologies
from massloop.v1 import governance_pb2 as governance
from massloop.v1 import results_pb2 as results
from tests.support.scripted_world import scripted
from tests.support.world import World, named, task

BLOCKS = ("summarise", "reflect", "debate", "aggregate", "execute")


class Model:
    """Debate helps with each round of it, summaries hurt, and the first exemplars help a little."""

    def __init__(self):
        self.teams = {}

    def __call__(self, asked):
        if asked.HasField("proposal"):
            design = asked.proposal.design
            taught = bool(design.trajectories) or any(
                self.teams.get(source, {}).get("taught") for source in design.prompts.values()
            )
            team = {block: int(getattr(design, block)) for block in BLOCKS}
            team |= {"taught": taught, "wording": asked.id * design.instruct}
            self.teams[named(json.dumps(team))] = team
            return results.WorkflowProposed(workflow=named(json.dumps(team)))
        if asked.HasField("episode") and (team := self.teams.get(asked.episode.workflow)):
            points = (
                4 + team["taught"] + (8 + team["debate"]) * bool(team["debate"]) - team["summarise"]
            )
            # The first task is easy, so that there are episodes to draw exemplars from.
            passed = 20 if asked.task_id == "a" else points
            return results.EpisodeFinished(
                outcome=results.OUTCOME_COMPLETED,
                episode=asked.id,
                trajectory=asked.id,
                checks_passed=passed,
                checks_total=20,
            )
        return scripted(passed=lambda label: 0)(asked)


def staged(answer, max_agents=10, terms=None, generations=1, **stages):
    stages = {"score": "checks", "rounds": 2, "topologies": 3, "repeats": 2, **stages}
    search = {"strategy": "staged", "max_agents": max_agents, "staged": stages}
    tasks = [task(name, workflow=named("shared")) for name in "ab"]
    return World(tasks, answer, terms=terms, search=search, generations=generations).finish(8)


@pytest.fixture(scope="module")
def searched():
    model = Model()
    return model, staged(model)


def test_each_stage_adds_to_the_score(searched):
    stages = searched[1].status.generations[1].stages
    assert list(stages) == ["first", "predictor", "blocks", "topology", "workflow"]
    first, predictor, blocks, topology, workflow = stages.values()
    assert first < predictor < blocks < topology == workflow


def test_only_blocks_with_influence_are_sampled_and_no_team_is_too_large(searched):
    model, world = searched
    (closed,) = [c for c in world.payloads("incumbent_chosen") if c.stage == "topology"]
    designs = [world.work()[trial.proposal_id].proposal.design for trial in closed.trials]
    assert len(designs) == 3
    assert all(design.debate and not design.summarise for design in designs)
    assert max(map(team_size, designs)) <= 10
    assert model.teams[closed.workflow]["debate"] == max(design.debate for design in designs)


def test_the_winner_is_collected_and_trained_on_for_every_task(searched):
    world = searched[1]
    best = next(c.workflow for c in world.payloads("search_closed") if c.task_id == "@all")
    assert world.status.generations[1].workflows == {"a": best, "b": best}
    assert world.work()["g1/a/collect-1"].episode.workflow == best
    assert world.status.generations[1].status == "promoted"


def test_every_workflow_is_classified_first_and_none_is_scored_twice(searched):
    asked = [w for w in searched[1].work().values() if "@all" in w.id]
    runs = Counter((w.episode.workflow, w.task_id) for w in asked if w.HasField("episode"))
    assert {workflow for workflow, _ in runs} <= {w.review.after for w in asked}
    assert max(runs.values()) == 2


def test_the_last_stage_tunes_all_prompts_together(searched):
    last = [w.proposal.design for w in searched[1].work().values() if w.HasField("proposal")][-1]
    assert last.tune[0] == "predictor"
    assert "debate" in last.tune


def test_the_judges_win_share_can_be_the_score():
    world = staged(Model(), score="judge", rounds=0, blocks=["summarise", "debate"])
    assert world.status.generations[1].stages["first"] == 0.5
    shares = [t.score for t in world.payloads("incumbent_chosen")[1].trials]
    assert shares == [0.25, 0.75]


def test_blocks_that_the_run_has_no_room_for_are_left_out():
    model = Model()
    staged(model, max_agents=2, rounds=0)
    assert not any(team["debate"] or team["aggregate"] for team in model.teams.values())
    assert any(team["reflect"] for team in model.teams.values())


@pytest.mark.parametrize("gate", ["before_trial", "before_adoption"])
def test_a_team_that_a_person_rejects_never_becomes_the_incumbent(gate):
    model = Model()

    def answer(asked):
        if asked.HasField("review") and model.teams[asked.review.after]["debate"]:
            kind = governance.CHANGE_CLASS_SCOPE_AFFECTING
            return governance.ChangeClassified(change_class=kind, aspects=["team"], agents=3)
        return model(asked)

    world = staged(answer, terms={"gate": gate, "standing": {"promotion": True}}, rounds=1)
    assert world.run.blocked
    while world.run.blocked:
        world.answer_change(next(iter(world.run.waiting.values())).request, approved=False)
        world.finish(8)
    chosen = world.payloads("incumbent_chosen")
    assert world.status.stop_reason == "completed"
    assert not any(model.teams[each.workflow]["debate"] for each in chosen)
    played = {w.episode.workflow for w in world.work().values()} & model.teams.keys()
    assert any(model.teams[name]["debate"] for name in played) == (gate == "before_adoption")


def test_the_next_cycle_starts_from_the_winners_prompts():
    world = staged(Model(), generations=2, rounds=0, blocks=["debate"])
    prompts = world.work()["g2/@all/proposal-0"].proposal.design.prompts
    assert prompts == {"predictor": world.status.generations[1].workflows["a"]}


def test_chances_follow_a_softmax_of_the_influences():
    chances = topologies.chances({"debate": 1.1, "reflect": 1.05, "summarise": 0.5}, 0.05)
    assert chances == pytest.approx({"debate": 0.731, "reflect": 0.269, "summarise": 0}, abs=1e-3)


def test_a_round_too_large_to_plan_is_refused():
    with pytest.raises(ValueError, match="6,600 episodes"):
        staged(Model(), tasks=200, topologies=10, repeats=3)


def test_no_prompt_is_tried_for_a_workflow_that_meets_every_check():
    def perfect(asked):
        answer = Model()(asked)
        if asked.HasField("episode"):
            answer.checks_passed = answer.checks_total = 2
        return answer

    world = staged(perfect)
    assert world.status.generations[1].stages["workflow"] == 1
    assert not any(asked.proposal.design.tune for asked in world.work().values())
