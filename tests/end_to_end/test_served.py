"""Services in processes of their own."""

import threading
from contextlib import ExitStack

import pytest

from massloop import Client, InputError, MassloopError
from tests.support.broker import kafka_broker, new_topic
from tests.support.project import Cli, capable_model, wait_for, write_project


def test_an_episode_goes_on_elsewhere_from_its_last_handoff(tmp_path, model, cli, client):
    stalled, release = threading.Event(), threading.Event()

    def script(request):
        offered = [tool["function"]["name"] for tool in request.get("tools", ())]
        if offered == ["finish"] and not stalled.is_set():
            stalled.set()
            release.wait()
        return capable_model(request)

    model.script = script
    config = write_project(tmp_path, model.url, executors={"slots": 1}, generations=1)
    with ExitStack() as stack:
        first = stack.enter_context(cli.serving("executor"))
        spare = stack.enter_context(cli.serving("executor"))
        spare.kill()
        rest = stack.enter_context(cli.serving("evaluator", "optimizer", "authority"))
        replicas = [word for one in (first, spare, rest) for word in ("--replica", one.address)]
        controller = stack.enter_context(cli.serving("controller", *replicas))
        remote = Client(tmp_path / ".massloop", controller.address)

        run = cli.json("run", config, "--detach", "--server", controller.address)["run"]
        stalled.wait()
        first.kill()
        release.set()
        wait_for(lambda: "no executor answers" in remote.status(run).detail)
        stack.enter_context(cli.serving("executor", "--listen", spare.address))
        events = list(remote.events(run, follow=True))

        assert remote.status(run) == remote.replay(run) == client.replay(run)
        assert remote.status(run).stop_reason == "completed"
        assert remote.show("g1/one/trial-0").files[0].path == "answer.txt"
    (moved,) = [event.payload["work"] for event in events if event.type == "work_abandoned"]
    own = [
        (e.type, e.attempt["number"]) for e in events if e.attempt and e.attempt["work"] == moved
    ]
    assert own == [("handoff_checked", 1), ("episode_finished", 2)]


def test_two_controllers_overlap_and_no_work_is_done_twice(tmp_path, model, cli):
    config = write_project(tmp_path, model.url)
    with cli.serving("all") as one, cli.serving("controller", "--replica", one.address) as two:
        status = Client(tmp_path / ".massloop", two.address).run(config)
        with pytest.raises(MassloopError, match="refused this home's token"):
            Client(tmp_path / "other", one.address).runs()
        with pytest.raises(InputError, match="no run is named"):
            Client(tmp_path / ".massloop", one.address).status("zz")
        assert "in use" in cli("serve", "all", "--listen", one.address, status=1).stderr
        one.terminate()
        assert one.wait() == 0
    assert status.stop_reason == "completed"
    assert status.usage.input_tokens == 100 * len(model.requests)
    with pytest.raises(MassloopError, match="no massloop server answers"):
        Client(tmp_path / ".massloop", one.address).runs()


@pytest.mark.broker
def test_a_run_goes_through_kafka(tmp_path, model):
    with kafka_broker() as address:
        cli = Cli(tmp_path, MASSLOOP_LOG=f"kafka://{address}/{new_topic()}")
        status = cli.json("run", write_project(tmp_path, model.url))
        assert status["stop_reason"] == "completed"
        assert cli.json("replay", "last") == status
    assert not (tmp_path / ".massloop" / "events.sqlite").exists()
