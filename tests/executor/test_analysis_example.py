import json
from pathlib import Path

import pytest

from massloop.adapters.sandbox.open import open_sandbox
from massloop.project.config import load_project
from massloop.v1.results_pb2 import RecallIssued
from tests.support.analysis_team import next_call
from tests.support.jobs import call
from tests.support.scripted_episode import play

pytestmark = pytest.mark.sandbox

EXAMPLE = Path(__file__).parents[2] / "examples/analysis"
STAGES = ["data", "features", "model", "backtest", "audit", "reconciliation", "report"]


def play_example(folder, change=lambda command: command):
    def script(request):
        messages = [
            {
                "role": message.role,
                "content": message.content,
                "tool_calls": [{"function": each.model_dump()} for each in message.tool_calls],
            }
            for message in request.messages
        ]
        made = next_call(messages)
        arguments = json.loads(made["arguments"])
        if made["name"] == "run":
            arguments["command"] = change(arguments["command"])
        return call(made["name"], **arguments)

    project = load_project(EXAMPLE / "massloop.yaml")
    (task,) = project.tasks
    return play(
        folder,
        script,
        task.workflow,
        open_sandbox(project.settings.sandbox),
        task={name: getattr(task, name) for name in ("instruction", "contract", "protected")},
        inputs={path.name: path.read_bytes() for path in task.inputs.glob("*.py")},
        settings=project.settings.model_dump(),
    )


def test_the_leak_is_caught_at_the_data_handoff_and_mended_by_the_recall(tmp_path):
    rollout = play_example(tmp_path)
    assert rollout.outcome == "completed"
    assert rollout.handoffs == [("data", ["no_future_leakage"]), *((name, []) for name in STAGES)]
    (recall,) = [event for event in rollout.job.reported if isinstance(event, RecallIssued)]
    assert "not known on their day" in recall.error_context
    assert "--fill forward" in recall.code_patch_hint
    assert rollout.finished.checks_passed == rollout.finished.checks_total == 4
    sharpe = json.loads(rollout.files["backtest.json"])["sharpe"]
    assert f"| {sharpe} |" in (EXAMPLE / "README.md").read_text()


def test_the_audit_returns_a_backtest_without_costs(tmp_path):
    careless = {
        "python data.py": "python data.py --fill forward",
        "python backtest.py": "python backtest.py --cost-bps 0",
    }
    rollout = play_example(tmp_path, lambda command: careless.get(command, command))
    assert [name for name, _ in rollout.handoffs] == [*STAGES[:6], *STAGES[3:]]
    assert json.loads(rollout.files["audit.json"])["approved"]
