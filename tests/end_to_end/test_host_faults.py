"""Our own trouble is said, kept to the limits, and never scored."""

import threading

import pytest

from tests.support.disks import resize, small_disk
from tests.support.openai_server import tool_call
from tests.support.project import Cli, capable_model, wait_for, write_project

BIG = "head -c 6000000 /dev/zero > big 2>/dev/null; fits=$?; rm big; [ $fits = 0 ]"


@pytest.mark.parametrize("under", ["command", "contract", "sealed test"])
def test_a_disk_that_is_full_for_a_moment_is_never_a_score(tmp_path, model, under):
    def script(request):
        if len(request["messages"]) > 2:
            return tool_call("finish", report="done")
        first = BIG if under == "command" else "true"
        return tool_call("run", command=f"{first} && echo fig > answer.txt")

    model.script, task = script, tmp_path / "tasks" / "one"
    (task / "tests").mkdir(parents=True)
    (task / "instruction.md").write_text("Write fig to answer.txt.")
    test = f"({BIG if under == 'sealed test' else 'true'}) && grep -q fig answer.txt"
    (task / "tests" / "test.sh").write_text(f'{test}; echo $((! $?)) > "$REWARD_DIR/reward.txt"')
    check = BIG if under == "contract" else "exit 0"
    (task / "contract.yaml").write_text(f"checks: [{{name: fits, run: '{check}'}}]")
    (tmp_path / "massloop.yaml").write_text(
        f"model: {{name: scripted, url: '{model.url}'}}\n"
        "sandbox: {kind: none}\nlimits: {failures_in_a_row: 2}\n"
    )
    cli = Cli(tmp_path)
    with small_disk(tmp_path / ".massloop", "size=5m") as home:
        said = cli("execute", task, status=1)
        assert "was full" in said.stderr
        resize(home, "45m")
        assert cli.json("resume", "last")["status"] == "completed"
        events = cli("events", "last", "--json").stdout
        assert '"reward": 1' in events
        assert '"checks_passed": 1' in events


@pytest.mark.parametrize(
    ("limits", "stop", "status"),
    [
        ({"limits": {"outage_seconds": 20}, "episode": {"timeout_seconds": 12}}, "failures", 1),
        ({"budget": {"hours": 20 / 3_600}}, "time_budget", 3),
    ],
)
def test_a_model_server_that_goes_silent_is_seen_and_not_outwaited(
    tmp_path, model, cli, client, limits, stop, status
):
    release = threading.Event()
    model.script = lambda r: (len(model.requests) < 4 or release.wait()) and capable_model(r)
    process = cli.start("run", write_project(tmp_path, model.url, generations=1, **limits))
    try:
        wait_for(lambda: len(model.requests) >= 4)
        wait_for(lambda: "has stalled" in client.status().detail)
        _, said = process.communicate()
    finally:
        release.set()
    assert "has stalled" in said
    assert (process.returncode, client.status().stop_reason) == (status, stop)
    outcomes = {e.payload["outcome"] for e in client.events() if e.type == "episode_finished"}
    assert outcomes <= {"completed"}
    assert client.resume("last", {"budget.hours": None}).status == "completed"
