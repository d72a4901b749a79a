"""The staged example, whole, with a scripted model and the real sandbox and trainer."""

import json
import re
from pathlib import Path

import pytest

from tests.support.openai_server import tool_call
from tests.support.project import capable_model, fitting
from tests.support.tiny_model import make_tiny_model

CONFIG = Path(__file__).parents[2] / "examples/staged/massloop.yaml"


def careless_model(request):
    """Always adds, until it is shown what its code printed and told that it is wrong."""
    tools = {tool["function"]["name"]: tool["function"] for tool in request.get("tools", ())}
    if not tools or list(tools) == ["delegate"]:
        return capable_model(request)
    last = request["messages"][-1]
    numbers = re.findall(r"\d+", last["content"].rpartition("Task:")[2])
    report = tools["finish"]["parameters"]["properties"]["report"]
    if last["role"] != "user" or len(numbers) != 2:
        return tool_call("finish", report="done")
    a, b = map(int, numbers)
    sign = "+" if "more" in last["content"] else "*" if "each" in last["content"] else "-"
    if "write_file" in tools:
        used = sign if "Wrong sign" in last["content"] else "+"
        return tool_call("write_file", path="sum.py", content=f"print({a} {used} {b})")
    if "approved" in json.dumps(report):
        right = {"+": a + b, "-": a - b, "*": a * b}[sign]
        fine = "printed" not in last["content"] or f"| {right}\n" in last["content"]
        verdict = {"feedback": "" if fine else "Wrong sign.", "approved": fine}
        return tool_call("finish", report=verdict)
    return tool_call("finish", report=fitting(report, 0))


@pytest.mark.sandbox
def test_staged_search_finds_the_block_that_helps_and_trains_on_its_team(
    tmp_path, model, cli, client
):
    model.script = careless_model
    settings = {
        "model.url": model.url,
        "model.name": "scripted",
        "model.base": make_tiny_model(tmp_path / "tiny"),
        "search.staged.tasks": 2,
        "search.staged.rounds": 1,
        "search.staged.topologies": 1,
        "collection.episodes": 2,
        "training.steps": 2,
    }
    status = cli.json("run", CONFIG, *(f"--set={key}={value}" for key, value in settings.items()))

    trained = status["generations"][1]
    assert (trained["status"], trained["episodes_chosen"]) == ("promoted", 4)
    stages = trained["stages"]
    assert list(stages) == ["first", "predictor", "blocks", "topology", "workflow"]
    assert stages["predictor"] < stages["blocks"] == stages["workflow"] == 1
    (winner,) = set(trained["workflows"].values())
    assert [agent.id for agent in client.show(winner).workflow.agents] == ["predictor", "tester"]
