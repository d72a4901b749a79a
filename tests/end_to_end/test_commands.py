"""What a new user meets first, and the messages when it is wrong."""

import shutil

import pytest

from massloop import InputError
from massloop.project.config import load_project
from massloop_cli.output import inert
from tests.support.openai_server import OpenAIServer, tool_call
from tests.support.project import capable_model, write_project


def test_init_writes_a_project_whose_training_tasks_have_no_answers(tmp_path, cli, client):
    cli("init", "demo")
    tasks = load_project(tmp_path / "demo" / "massloop.yaml").tasks
    assert {(task.split, task.answer is None) for task in tasks} == {
        ("train", True),
        ("holdout", False),
        ("test", False),
    }
    assert all(task.workflow.agents[0].exemplars and task.contract.checks for task in tasks)
    assert len({task.instruction for task in tasks}) == len(tasks)
    with pytest.raises(InputError, match="not a new or empty folder"):
        client.init(tmp_path / "demo")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--set", "search.iteratons=2"], 2, "iterations"),
        (["--set", "tasks=empty"], 2, "empty"),
        (["--set", "model.name=other"], 2, "scripted"),
        (["--detach"], 2, "needs --server"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(
    tmp_path, model, cli, arguments, status, message
):
    (tmp_path / "empty").mkdir()
    assert (
        message in cli("run", write_project(tmp_path, model.url), *arguments, status=status).stderr
    )
    assert not (tmp_path / ".massloop").exists()


def test_an_unreachable_model_server_is_named(tmp_path, cli):
    with OpenAIServer(capable_model) as gone:
        config = write_project(tmp_path, gone.url)
    assert gone.url in cli("run", config, status=1).stderr
    assert not (tmp_path / ".massloop").exists()


def test_check_bounds_the_cost_and_refuses_a_budget_that_cannot_do(tmp_path, model, cli, client):
    config = write_project(tmp_path, model.url)
    estimate, usage = client.check(config).estimate, client.run(config).usage
    assert usage.episodes <= estimate.episodes < 1.6 * usage.episodes
    assert estimate.proposals == usage.proposals
    assert estimate.verdicts >= usage.verdicts
    assert estimate.min_budget_tokens < usage.input_tokens + usage.output_tokens
    assert "needs at least" in cli("check", config, "--set", "budget.tokens=9", status=1).stdout


def test_check_allows_for_a_baseline_in_each_cycle_that_is_rejected(tmp_path, client):
    config = write_project(tmp_path, "http://127.0.0.1:9/v1", search={"strategy": "incumbent"})
    one, two = (client.check(config, [f"generations={n}"], offline=True) for n in (1, 2))
    once = one.tasks["test"]
    assert two.estimate.episodes - once == 2 * (one.estimate.episodes - once)


def test_each_role_can_have_a_model_of_its_own(tmp_path, model, client):
    with OpenAIServer(capable_model, model="large") as large:
        other = {"name": "large", "url": large.url}
        roles = {"evaluator": other, "optimizer": other}
        client.run(write_project(tmp_path, model.url, roles=roles))
    assert {"tools" in request for request in model.requests} == {True}
    assert {"tools" in request for request in large.requests} == {False}


def test_execute_runs_one_episode_and_says_whether_it_holds(tmp_path, model, cli, client):
    write_project(tmp_path, model.url)
    shown = cli.json("execute", "tasks/exam", "--out", "out")
    assert (shown["outcome"], shown["recalls"], shown["measures"]) == (
        "completed",
        0,
        {"correct": 1},
    )
    assert shown["handoffs"] == [{"agent": "writer", "passed": True, "failed_checks": []}]
    assert (tmp_path / "out" / "answer.txt").read_text() == shown["answer"] == "plum"
    assert shown["report"] != "plum"

    def lazy(request):
        return (
            capable_model(request)
            if len(request["tools"]) == 1
            else tool_call("finish", report="x")
        )

    model.script = lazy
    printed = cli("execute", "tasks/exam", status=1).stdout
    assert "Retries: 3" in printed
    assert "Measure correct: 0" in printed
    assert len(client.runs()) == 2


def test_looking_at_an_empty_home_writes_nothing(tmp_path, cli):
    assert cli.json("status") == []
    assert "no runs yet" in cli("replay", "last", status=2).stderr
    assert "loopback" in cli("serve", "all", "--listen", "0.0.0.0:1", status=2).stderr
    assert not (tmp_path / ".massloop").exists()


def test_a_run_needs_only_its_home(tmp_path, model, client):
    config = write_project(tmp_path / "project", model.url, budget={"tokens": 1_000})
    assert client.run(config).status == "waiting"
    shutil.rmtree(tmp_path / "project")
    assert client.resume("last", ["budget.tokens=null"]).status == "completed"


def test_a_models_text_cannot_steer_the_terminal():
    assert inert("a\x1b[2J\rb\n\tc") == "a\\x1b[2J\\rb\n\tc"
