"""What measures worse is not served, as a user sees it."""

import re

from massloop import Client
from tests.support.openai_server import tool_call
from tests.support.project import capable_model, write_project
from tests.support.tiny_model import make_tiny_model


def test_weights_that_do_worse_on_the_holdout_are_rejected_and_unloaded(tmp_path, model, cli):
    def worse_once_trained(request):
        messages, tools = request["messages"], request.get("tools")
        if not tools or messages[0]["role"] == "system" or len(tools) == 1:
            return capable_model(request)
        if request["model"] == "scripted" and messages[-1]["role"] == "user":
            word = re.search(r"<(\w+)>", messages[-1]["content"])[1]
            return tool_call("write_file", path="answer.txt", content=word)
        return tool_call("finish", report="done")

    model.script = worse_once_trained
    config = write_project(
        tmp_path,
        model.url,
        generations=1,
        model={"base": str(make_tiny_model(tmp_path / "tiny"))},
        search={"iterations": 0},
        collection={"against_bare": "skip"},
        training={"enabled": True, "steps": 2, "rank": 2},
    )
    _, warnings, answer, _ = cli("run", config).stdout.split("\n\n")[-4:]
    assert "generation 1 was rejected: correct fell from 1 to 0 on 1 task" in warnings
    assert answer.startswith("Result: no change, as what you began with is in service")
    status = Client(tmp_path / ".massloop").status()
    assert (status.serving, status.served_as, status.result.after) == (0, "scripted", 1)
    assert not model.adapters


def test_a_run_that_cannot_be_measured_says_so_and_is_rolled_back_with_no_key(tmp_path, model, cli):
    config = write_project(tmp_path, model.url, generations=1, judge={"tests": 0})
    config.write_text(config.read_text().replace("contract: contract.yaml\n", ""))
    config.write_text(config.read_text().replace("workflow: workflow.yaml\n", ""))
    for name in ("hold", "exam"):
        (tmp_path / "tasks" / name / "task.toml").unlink()
    assert "\nResult: unknown, as nothing could be measured" in cli("run", config).stdout
    cli("rollback", "last", "--to", 0)
    assert cli.json("status", "last")["serving"] == 0
    assert "--key" in cli("mandate", "grant", config, status=2).stderr
