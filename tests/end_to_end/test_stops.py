"""Runs that are killed, interrupted or starved, and then go on."""

import resource
import signal
from collections import Counter

import psutil
import pytest

from massloop import InputError
from tests.support.openai_server import Refusal
from tests.support.project import capable_model, wait_for, write_project
from tests.support.stops import assert_nothing_was_redone, stall


def test_a_run_killed_again_and_again_ends_as_an_undisturbed_one(tmp_path, model, cli, client):
    config = write_project(tmp_path, model.url)
    whole = client.run(config)
    for command in (("run", config), ("resume", "last"), ("resume", "last")):
        stalled, release = stall(model, after=len(model.requests) + 15)
        process = cli.start(*command)
        stalled.wait()
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
        process.kill()
        process.communicate()
        release.set()

    resumed = client.resume("last")
    assert resumed.run != whole.run
    assert resumed.generations == whole.generations
    assert resumed.usage.episodes == whole.usage.episodes
    assert Counter(event.type for event in client.events())["work_abandoned"] >= 3
    assert_nothing_was_redone(client)
    assert not list((tmp_path / ".massloop" / "scratch").iterdir())


def test_the_services_do_not_outlive_a_killed_command(tmp_path, model, cli):
    stalled, release = stall(model, after=0)
    process = cli.start("run", write_project(tmp_path, model.url))
    stalled.wait()
    (services,) = psutil.Process(process.pid).children()
    process.kill()
    process.communicate()
    wait_for(lambda: not services.is_running() or services.status() == psutil.STATUS_ZOMBIE)
    release.set()
    assert cli.json("resume", "last")["status"] == "completed"


def test_ctrl_c_pauses_and_prints_the_command_that_resumes(tmp_path, model, cli, client):
    stalled, release = stall(model, after=10)
    # A shell's background job ignores SIGINT, and its children would inherit that.
    heeding = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    process = cli.start("run", write_project(tmp_path, model.url), "--home", ".massloop", **heeding)
    run = process.stderr.readline().split()[1].rstrip(",")
    stalled.wait()
    process.send_signal(signal.SIGINT)
    _, printed = process.communicate()
    release.set()
    assert f"massloop resume {run} --home .massloop" in printed
    assert "Traceback" not in printed
    assert (process.returncode, client.status().status) == (130, "paused")
    client.resume(run)
    assert_nothing_was_redone(client)


def test_a_spent_budget_waits_for_a_person(tmp_path, model, cli, client):
    config = write_project(tmp_path, model.url, budget={"tokens": 3_000})
    printed = cli("run", config, status=3).stdout
    assert "--set budget.tokens=" in printed
    assert client.status().stop_reason == "token_budget"
    with pytest.raises(InputError, match="change to search"):
        client.resume("last", {"search.iterations": 9})
    client.resume("last", {"budget.tokens": None})
    assert_nothing_was_redone(client)


def test_a_server_that_starts_refusing_stops_the_run_with_the_cause(tmp_path, model, cli, client):
    model.script = lambda r: Refusal(401) if len(model.requests) > 9 else capable_model(r)
    stopped = cli.json("run", write_project(tmp_path, model.url), status=1)
    assert (stopped["stop_reason"], model.url in stopped["detail"]) == ("failures", True)
    assert stopped == cli.json("replay", "last")
    model.script = capable_model
    client.resume("last")
    assert_nothing_was_redone(client)


def test_a_log_that_cannot_grow_gets_a_message_and_loses_nothing(tmp_path, model, cli, client):
    # A cap on file size fails writes as a full disk does, and needs no privilege.
    def cap():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    process = cli.start("run", write_project(tmp_path, model.url), preexec_fn=cap)
    _, printed = process.communicate()
    assert process.returncode == 1
    assert "disk" in printed
    assert "massloop resume" in printed
    assert "Traceback" not in printed
    client.resume("last")
    assert_nothing_was_redone(client)
