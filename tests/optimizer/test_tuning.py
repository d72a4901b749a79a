"""A design's prompts: where they come from, and how they are changed."""

import pytest

from massloop.domain.schemas import violation
from massloop.domain.task import Task
from massloop.v1.work_pb2 import Feedback
from tests.support.designs import FIRST, compiled, instructing
from tests.support.jobs import call, store_in
from tests.support.scripted_episode import agent, finish, lines, play, team, write


def trajectory(folder, task, workflow=None, **scripts):
    workflow = workflow or compiled(folder)
    return play(folder, lines(**scripts), workflow, task={"id": task}).finished.trajectory


def writing(text):
    return [write("answer.txt", text), finish()]


def written(exemplars):
    return [each.calls[0].arguments.get("content") for each in exemplars]


def tuned(folder, trajectories, name="predictor", exemplars=3, **design):
    return compiled(folder, tune=[name], trajectories=trajectories, exemplars=exemplars, **design)


def test_the_predictor_is_the_last_agent_of_any_workflow_or_else_plain(tmp_path):
    (predictor,) = compiled(tmp_path).agents
    assert predictor == FIRST.agents[-1].model_copy(update={"id": "predictor"})
    plain = compiled(tmp_path, {})
    assert (plain.agents[0].role, plain.orchestrator_exemplars) == ("Solver", ())


def test_each_name_takes_its_prompts_from_its_own_workflow(tmp_path):
    critic = compiled(
        tmp_path, model=instructing("Be strict."), reflect=1, tune=["reflect"], instruct=True
    )
    whole = compiled(tmp_path, {"predictor": FIRST, "reflect": critic}, reflect=2, aggregate=3)
    assert {each.instruction for each in whole.agents[:-1]} == {"INSTRUCTION-writer", "Be strict."}


def test_exemplars_are_drawn_by_the_seed_and_the_best_most_often(tmp_path):
    found = [trajectory(tmp_path, f"t{n}", predictor=writing(str(n))) for n in range(5)]
    draws = [tuned(tmp_path, found, exemplars=2, seed=seed) for seed in range(40)]
    assert draws[0] == tuned(tmp_path, found, exemplars=2)
    chosen = [text for each in draws for text in written(each.agents[0].exemplars)]
    assert len(chosen) == 80
    assert chosen.count("0") > chosen.count("4") > 0
    assert all(e.not_for == f"t{written([e])[0]}" for e in draws[0].agents[0].exemplars)


def test_the_present_exemplars_fill_what_is_left(tmp_path):
    found = [trajectory(tmp_path, "t", predictor=writing(text)) for text in "aa"]
    assert written(tuned(tmp_path, found).agents[0].exemplars) == ["a", "Paris"]


@pytest.mark.parametrize(
    "scripts",
    [
        {"predictor": [finish()], "predictor1": writing("mended")},
        {"predictor": writing("long " * 4_000)},
        {"predictor": [call("list_files", path=".")]},
    ],
    ids=["recalled", "too long", "looping"],
)
def test_no_failed_or_oversize_attempt_becomes_an_exemplar(tmp_path, scripts):
    assert tuned(tmp_path, [trajectory(tmp_path, "t", **scripts)]) == compiled(tmp_path)


def test_a_call_that_failed_is_left_out_of_an_exemplar(tmp_path):
    found = trajectory(tmp_path, "t", predictor=[call("read_file", path="no"), *writing("a")])
    exemplar = tuned(tmp_path, [found]).agents[0].exemplars[0]
    assert [each.tool for each in exemplar.calls] == ["write_file", "finish"]


def test_an_outvoted_chain_is_no_example_but_the_aggregator_is(tmp_path):
    chains = {f"predictor_{n}": writing(text) for n, text in enumerate(["Rio", "Lima", "Lima"], 1)}
    pick = [finish({"reasons": "Two.", "choice": "predictor_3"})]
    found = [trajectory(tmp_path, "t", compiled(tmp_path, aggregate=3), **chains, aggregator=pick)]
    for seed in range(5):
        assert written(tuned(tmp_path, found, seed=seed).agents[0].exemplars) == ["Lima", "Paris"]
    (exemplar,) = tuned(tmp_path, found, "aggregate", aggregate=3).agents[-1].exemplars
    assert "predictor_1 wrote answer.txt:\n| Rio" in exemplar.prompt


def test_a_new_instruction_is_written_from_the_tasks_and_the_scores(tmp_path):
    store = store_in(tmp_path)
    history = [
        Feedback(
            workflow=store.put_document(team(agent("predictor", instruction=text))), score=score
        )
        for text, score in (("Think.", 0.75), ("Guess.", 0.25))
    ]
    tasks = [store.put_document(Task(id="t", instruction="Name a river."))]
    model = instructing("Think.", "Check twice.")
    workflow = compiled(
        tmp_path, model=model, history=history, tune=["predictor"], instruct=True, tasks=tasks
    )
    assert workflow.agents[0].instruction == "Check twice."
    prompt = model.requests[0].messages[-1].content
    assert '"Name a river."' in prompt
    assert '0.25: "Guess."\n0.75: "Think."' in prompt


def test_an_answer_with_no_instruction_is_invalid(tmp_path):
    model = instructing(" ", None, 3)
    assert "no instruction" in compiled(tmp_path, model=model, tune=["predictor"], instruct=True)


@pytest.mark.parametrize(("tokens", "copies"), [(96, False), (4_096, True)])
def test_a_small_allowance_rules_out_a_copy_of_the_instruction(tmp_path, tokens, copies):
    present, model = "Copy only the word that is asked for.", instructing("Anything else.")
    prompts = {"predictor": team(agent("predictor", instruction=present))}
    settings = {"search": {"max_tokens": tokens}}
    compiled(tmp_path, prompts, model, settings=settings, tune=["predictor"], instruct=True)
    assert (not violation(model.requests[0].schema, {"instruction": present})) == copies
