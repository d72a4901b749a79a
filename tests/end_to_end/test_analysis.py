"""The seven-stage example through `massloop execute`, with real commands in the real sandbox."""

import json
from pathlib import Path

import pytest

from massloop.domain.atif import to_atif
from tests.support.analysis_team import next_call
from tests.support.harbor import validate

TASK = Path(__file__).parents[2] / "examples/analysis/tasks/momentum"
STAGES = ["data", "features", "model", "backtest", "audit", "reconciliation", "report"]


@pytest.mark.sandbox
@pytest.mark.harbor
def test_the_planted_leak_is_caught_at_the_data_handoff_and_recalled(tmp_path, model, cli, client):
    model.script = lambda request: {
        "tool_calls": [{"id": "", "type": "function", "function": next_call(request["messages"])}]
    }
    served = ("--set", f"model.url={model.url}", "--set", "model.name=scripted")
    shown = cli.json("execute", TASK, *served, "--out", "out")

    leak, *rest = shown["handoffs"]
    assert leak == {"agent": "data", "passed": False, "failed_checks": ["no_future_leakage"]}
    assert [(handoff["agent"], handoff["passed"]) for handoff in rest] == [
        (s, True) for s in STAGES
    ]
    assert (shown["outcome"], shown["recalls"], shown["disqualified"]) == ("completed", 1, False)
    assert (tmp_path / "out" / "report.md").read_text()
    (recall,) = [event.payload for event in client.events() if event.type == "recall_issued"]
    assert (recall["target_agent"], recall["max_retries"]) == ("data", 3)

    atif = to_atif(client.show(shown["episode"]).trajectory, session_id="s", version="0")
    (tmp_path / "atif.json").write_text(json.dumps(atif))
    validate(tmp_path / "atif.json")
    assert len(atif["subagent_trajectories"]) == 8
