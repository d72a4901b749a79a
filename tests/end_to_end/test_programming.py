"""Programming tasks on which the judge prefers the code that fails the user's tests."""

import json

import pytest
import yaml

from tests.support.openai_server import OpenAIServer, tool_call
from tests.support.project import fitting

FIRST, CORRECT, POLISHED = "Write it quickly.", "Write it correctly.", "Write it elegantly."
CODE = {
    FIRST: "def add(a, b): return a - b",
    CORRECT: "def add(a, b): return a + b",
    POLISHED: "def add(a, b): return a * b  # Documented.",
}
TEST = """
python -c 'from sums import add; assert add(2, 3) == 5, f"add gave {add(2, 3)}, not five"'
echo $(( $? == 0 )) > "$REWARD_DIR/reward.txt"
"""
FAILURE = "add gave -1, not five"


def fields_of(request):
    return request.get("response_format", {}).get("json_schema", {}).get("schema", {})


def model(request):
    prompt = "\n".join(message["content"] or "" for message in request["messages"])
    if schema := fields_of(request):
        answer = fitting(schema, 0)
        if "winner" in answer:
            a, b = ("Documented" in side for side in prompt.split("# Episode B"))
            answer["winner"] = "tie" if a == b else "A" if a else "B"
        for agent in answer.get("agents", ()):
            agent["instruction"] = POLISHED if CORRECT in prompt else CORRECT
        return json.dumps(answer)
    tools = {tool["function"]["name"]: tool["function"] for tool in request.get("tools", ())}
    if list(tools) == ["delegate"]:
        agent = tools["delegate"]["parameters"]["properties"]["agent"]["enum"][0]
        return tool_call("delegate", agent=agent, assignment="Write it.")
    if "write_file" in tools and request["messages"][-1]["role"] == "user":
        code = next((code for told, code in CODE.items() if told in prompt), "")
        return tool_call("write_file", path="sums.py", content=code)
    return tool_call("finish", report="Done.")


@pytest.mark.parametrize(("signal", "adopted"), [("auto", CORRECT), ("self", POLISHED)])
def test_the_users_tests_steer_search_unless_they_are_hidden(tmp_path, client, signal, adopted):
    task = tmp_path / "tasks" / "add"
    (task / "tests").mkdir(parents=True)
    (task / "instruction.md").write_text("Write add(a, b) in sums.py.")
    (task / "tests" / "test.sh").write_text(TEST)
    agent = {"id": "coder", "role": "Coder", "instruction": FIRST}
    (task / "workflow.yaml").write_text(yaml.safe_dump({"agents": [agent]}))
    with OpenAIServer(model) as server:
        config = {
            "model": {"name": "scripted", "url": server.url},
            "signal": signal,
            "generations": 1,
            "sandbox": {"kind": "none"},
            "episode": {"tools": ["write_file"]},
            "search": {"iterations": 2, "proposals": "whole", "max_agents": 1},
            "judge": {"tests": 0},
            "collection": {"against_bare": "skip"},
            "training": {"enabled": False},
        }
        (tmp_path / "massloop.yaml").write_text(yaml.safe_dump(config))
        status = client.run(tmp_path)
    assert status.stop_reason == "completed"
    workflow = client.show(status.generations[status.serving].workflows["add"])
    assert adopted in workflow.model_dump_json()

    told = [request for request in server.requests if FAILURE in json.dumps(request["messages"])]
    assert bool(told) == (signal == "auto")
    assert all("agents" in fields_of(request).get("properties", ()) for request in told)
