"""Runs in which little or nothing worked, and the commands that each suggests."""

import re
import shlex

import pytest

from tests.support.project import capable_model, write_project

JUNK = "Sorry, I would rather write a poem."
ONCE = {"generations": 1}


def failing_at(field):
    """The model answers in prose wherever the schema has this field."""

    def script(request):
        schema = request.get("response_format", {}).get("json_schema", {}).get("schema", {})
        return JUNK if field in schema.get("properties", ()) else capable_model(request)

    return script


def follow(cli, printed, config):
    """Run each suggested command, and give their names."""
    commands = [shlex.split(line) for line in re.findall(r"^  massloop (.*)", printed, re.M)]
    for words in commands:
        cli(*(config if word == "CONFIG" else word for word in words))
    return [words[0] for words in commands]


@pytest.mark.parametrize(("field", "stage"), [("agents", "proposals"), ("winner", "verdicts")])
def test_a_stage_of_junk_stops_the_run_with_a_sample(tmp_path, model, cli, client, field, stage):
    model.script = failing_at(field)
    config = write_project(tmp_path, model.url, judge={"tests": 2}, **ONCE)
    printed = cli("run", config, status=1).stdout
    assert f"{stage} could not be used" in printed
    assert JUNK in printed
    assert re.search(r"^Warning.*\n\nResult: none yet", printed, re.M)
    assert not any(JUNK in event.model_dump_json() for event in client.events())

    model.script = capable_model
    assert {"show", "resume"} <= set(follow(cli, printed, config))
    assert client.status().status == "completed"
    audit = cli.json(
        "audit", "verify", "last", "--trust", tmp_path / ".massloop/keys/principal.pub"
    )
    assert (audit["ok"], audit["checked"].get("decisions_unchecked", 0)) == (True, 0)


def test_what_a_spent_budget_and_a_finished_run_suggest_works(tmp_path, model, cli):
    config = write_project(tmp_path, model.url, budget={"tokens": 3_000}, **ONCE)
    printed = cli("run", config, status=3).stdout
    resume = re.search(r"^  massloop (resume .*)", printed, re.M)
    printed = cli(*shlex.split(resume[1])).stdout
    assert "budget_reached" not in printed
    assert "Warning (judge_untested)" in cli("status", "last").stdout
    assert "export" in follow(cli, printed, config)


def test_a_test_that_lacks_its_runner_is_never_a_score(tmp_path, model, cli):
    config = write_project(tmp_path, model.url, sandbox={"kind": "none"}, **ONCE)
    (tests := tmp_path / "tasks/exam/tests").mkdir()
    (tests / "test.sh").write_text(
        'if no-such-runner check.py; then r=1; else r=0; fi\necho $r > "$REWARD_DIR/reward.txt"\n'
    )
    words = "task exam: tests/test.sh could not run: a command on line 1 was not found"
    assert words in cli("check", config, status=1).stdout
    stopped = cli.json("run", config, status=1)
    assert words in stopped["detail"]
    assert stopped["usage"]["episodes"] == 0
