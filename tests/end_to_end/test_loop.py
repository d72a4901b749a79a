"""Two generations through the real command, services and trainer. Only the server is scripted."""

import json
import subprocess
import sys

import pytest

from massloop import InputError
from massloop.project.workflows import read_workflow


def test_generation_two_is_made_by_generation_ones_weights(done):
    base, first, second = done.status["generations"]
    assert (done.status["status"], done.status["stop_reason"]) == ("completed", "completed")
    assert [g["status"] for g in (base, first, second)] == ["base", "promoted", "promoted"]
    assert (first["rank"], second["rank"]) == (2, 4)
    answered = {
        event.payload["model"]
        for event in done.client.events()
        if event.type == "episode_finished" and event.attempt["work"].startswith("g2/one/")
    }
    assert answered == {f"massloop-{first['adapter_digest'][7:23]}"}
    scores = [g["measurements"]["test"]["scores"]["correct"]["mean"] for g in (base, first, second)]
    assert scores == [0, 1, 1]


def test_a_run_rehearses_unasked(done):
    assert done.status["settings"]["training"]["rehearsal"] == 8


def test_replay_gives_the_live_state_with_no_model(done):
    code = (
        "import sys, massloop; print(massloop.Client('.massloop').replay().model_dump_json());"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    replayed = subprocess.check_output([sys.executable, "-c", code], cwd=done.folder)
    assert json.loads(replayed) == done.status == done.cli.json("status", done.status["run"][:4])


def test_replay_can_stop_at_any_event(done):
    early = done.cli.json("replay", "last", "--until", 10)
    assert (early["events"], early["status"], early["stop_reason"]) == (10, "running", "")
    assert early["state_digest"] != done.status["state_digest"]
    for until in (0, 1, done.status["events"] + 1):
        with pytest.raises(InputError):
            done.client.replay(until=until)


def test_events_are_dense_and_each_service_emits_its_own(done):
    events = list(map(json.loads, done.cli("events", "last", "--json").stdout.splitlines()))
    assert [event["sequence"] for event in events] == list(range(1, done.status["events"] + 1))
    assert {event["mandate"] for event in events} == {done.status["mandate"]}
    assert all(event["cause"] < event["sequence"] for event in events)
    emitters = {event["type"]: event["emitter"] for event in events}
    assert emitters.items() >= {
        ("mandate_granted", "principal"),
        ("handoff_checked", "executor"),
        ("verdict_reached", "evaluator"),
        ("workflow_proposed", "optimizer"),
        ("episodes_ranked", "selector"),
        ("adapter_trained", "trainer"),
        ("episode_inspected", "authority"),
        ("generation_promoted", "controller"),
    }
    assert len(done.cli("events", "last", "--follow").stdout.splitlines()) == len(events)


def test_usage_is_what_the_server_was_asked_for(done):
    assert done.status["usage"]["input_tokens"] == 100 * len(done.model.requests)


def test_the_servers_key_is_stored_nowhere(done):
    files = [path for path in (done.folder / ".massloop").rglob("*") if path.is_file()]
    assert len(files) > 50
    assert not [path for path in files if done.key.encode() in path.read_bytes()]


def test_show_finds_each_kind_of_thing(done):
    episode = done.cli("show", "g1/one/collect-1").stdout
    assert 'write_file({"path": "answer.txt", "content": "apple"})' in episode
    digest = done.status["generations"][1]["workflows"]["one"]
    assert "agents:" in done.cli("show", digest[7:19]).stdout
    assert "Winner:" in done.cli("show", "g1/one/verdict-0-1").stdout
    assert done.client.show("g1/one/proposal-1").proposal.model == "scripted"
    assert "nothing finished" in done.cli("show", "g9/none", status=2).stderr


def test_export_writes_a_generation_as_ordinary_files(done, tmp_path):
    done.cli("export", "last", "--generation", 2, "--to", tmp_path / "out")
    out = tmp_path / "out"
    assert json.loads((out / "adapter" / "adapter_config.json").read_text())["r"] == 4
    assert read_workflow(out / "workflows" / "one.yaml", done.client.status().settings).agents
    assert len(list((out / "trajectories").iterdir())) == 6
    assert json.loads((out / "provenance.json").read_text())["mandate"] == done.status["mandate"]
    assert "| 2 | test | correct | 1 | 1 of 1 |" in (out / "README.md").read_text()
    dataset = (out / "dataset.jsonl").read_text()
    assert "apple" in dataset
    assert not [word for word in ("plum", "fig", "Role:", "You manage") if word in dataset]

    with pytest.raises(InputError, match="not a new or empty folder"):
        done.client.export("last", generation=1, to=out)
    with pytest.raises(InputError, match="it has 1, 2"):
        done.client.export("last", generation=3, to=tmp_path / "other")


def test_resuming_a_finished_run_does_nothing_and_shows_its_table(done):
    printed = done.cli("resume", "last").stdout
    assert "1 of 1 right" in printed
    assert f"export {done.status['run']} --to generation-2" in printed
    assert done.client.status().events == done.status["events"]
