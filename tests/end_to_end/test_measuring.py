import json
import shutil
from pathlib import Path

import pytest

from massloop import InputError
from massloop.errors import StoppedError
from tests.support.openai_server import OpenAIServer
from tests.support.project import capable_model, write_project


def with_tests(folder, url, count=6):
    config = write_project(folder, url)
    for number in range(count - 1):
        shutil.copytree(folder / "tasks" / "exam", folder / "tasks" / f"exam-{number}")
    return config


def test_a_team_is_kept_over_a_single_agent_within_limits_that_were_logged_first(
    tmp_path, cli, client, model
):
    config = with_tests(tmp_path, model.url)
    arms = ("--a", "single", "--b", "workflow.yaml", "--repeats", 2)
    found = cli.json("compare", config, *arms, "--set", "compare.min_gain=0.2")
    assert (found["decision"], found["difference"]["estimate"]) == ("keep", 1)
    assert [(arm["accepted"], arm["episodes"]) for arm in found["arms"]] == [(0, 12), (12, 12)]

    started = list(client.events())[1]
    assert started.payload["settings"]["compare"]["min_gain"] == 0.2
    alone = [r for r in model.requests if "tools" in r and r["messages"][0]["role"] == "user"]
    offered = {tool["function"]["name"] for request in alone for tool in request["tools"]}
    assert offered == {"write_file", "finish"}
    assert "Keep: B is ahead by more than 0.2" in cli("compare", "--run", "last").stdout
    assert client.audit_verify("last", trust=tmp_path / ".massloop/keys/principal.pub").ok
    report = client.report("last", to=tmp_path / "run.html").read_text()
    assert "Keep: B is ahead by more than" in report
    assert "was trained on the best" not in report


@pytest.mark.parametrize(
    ("arm", "cause"), [("missing.yaml", "is not an arm"), ("last:1", "no runs yet")]
)
def test_a_bad_arm_is_refused_before_anything_is_written(tmp_path, client, arm, cause):
    config = write_project(tmp_path, "http://127.0.0.1:1/v1")
    with pytest.raises(InputError, match=cause):
        client.compare(config, a="bare", b=arm)
    assert client.runs() == []


def test_measure_gives_each_generations_score_and_the_panels_word(
    done, tmp_path, cli, client, model
):
    shutil.copytree(done.folder / ".massloop", tmp_path / ".massloop")
    answers, moved = [], ("--set", f"model.url={model.url}")

    def panelist(request):
        """Prefers the side that wrote the answer."""
        answers.append(reply := json.loads(capable_model(request)))
        text = request["messages"][-1]["content"]
        reply["winner"] = "A" if text.rindex("plum") < text.rindex("Episode B") else "B"
        return json.dumps(reply)

    with OpenAIServer(panelist, model="outsider") as panel:
        outsider = f'measure.panel=[{{name: outsider, url: "{panel.url}"}}]'
        found = cli.json("measure", "last", "--repeats", 2, "--set", outsider, *moved)
    base, first, second = found["generations"]
    assert [each["score"]["estimate"] for each in (base, first, second)] == [0, 1, 1]
    assert (second["panel"]["wins"], second["panel"]["losses"], len(answers)) == (2, 0, 8)
    assert second["judge_agreement"]["count"] == 1
    assert [cycle["recalls_per_episode"]["estimate"] for cycle in found["loop"]] == [0, 0]

    assert client.status("last").run == done.status["run"]
    assert client.status(found["run"]).usage.episodes == 3
    assert "Win share" in cli("measure", found["run"]).stdout

    arms = ("--a", "last:0", "--b", "last:2", "--repeats", 1, *moved)
    base, trained = cli.json("compare", done.folder / "massloop.yaml", *arms)["arms"]
    assert (base["accepted"], base["preparation_cost"], trained["accepted"]) == (0, 0, 1)
    usage = done.status["usage"]
    assert 0.9 < trained["preparation_cost"] / (usage["input_tokens"] + usage["output_tokens"]) < 1
    assert trained["training_seconds"] > 0

    # The comparison is now the latest run, and `last` still names the loop.
    config, url = done.folder / "massloop.yaml", f"model.url={model.url}"
    assert client.measure("last", url).subject == done.status["run"]
    with pytest.raises(InputError, match="keeps its settings"):
        client.measure(found["run"], repeats=3)
    key = tmp_path / ".massloop/keys/principal"
    cli("mandate", "suspend", done.status["run"], "--key", key)
    with pytest.raises(InputError, match="is suspended"):
        client.compare(config, url, a="bare", b="last:2")
    cli("mandate", "revoke", done.status["run"], "--key", key)
    assert client.measure(found["run"]).tasks == 1


def test_a_stopped_comparison_keeps_its_weights_until_they_are_withdrawn(
    done, tmp_path, cli, client, model
):
    shutil.copytree(done.folder / ".massloop", tmp_path / ".massloop")
    sets = [f"model.url={model.url}", "budget.tokens=1"]
    with pytest.raises(StoppedError):
        client.compare(done.folder / "massloop.yaml", sets, a="last:0", b="last:1")
    assert "adapter" not in client.clean(derived=True, dry_run=True).removed

    cli("mandate", "revoke", done.status["run"], "--key", tmp_path / ".massloop/keys/principal")
    resumed = client.resume("last", ["budget.tokens=null"])
    assert (resumed.status, resumed.usage.episodes) == ("cancelled", 0)


def test_the_paper_scale_project_is_costed_out(client):
    checked = client.check(Path(__file__).parents[2] / "examples" / "paper", offline=True)
    estimate = checked.estimate
    assert (checked.ok, estimate.training_steps) == (True, 2 * 1_624)
    hours = (estimate.output_tokens / 800 + estimate.training_tokens / 580) / 3_600
    assert estimate.gpu_hours == round(hours, 1)
