"""Real services, as an operator sees and steers them."""

import re
import socket
import tempfile
import threading
import urllib.request
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from massloop import Client, InputError
from massloop.adapters.home import Home
from massloop.adapters.rpc.dialing import Dialer
from massloop.client.connection import Connection
from massloop.errors import OutageError
from massloop.v1.controller_pb2 import ReadLogRequest
from massloop_controller.limits import BYTES, STREAMS_EACH
from tests.support.alert_rules import ALERTS, QUERIES, ROOT, selectors
from tests.support.openai_server import OpenAIServer
from tests.support.project import Cli, capable_model, wait_for, write_project


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with socket.create_server(("127.0.0.1", 0)) as free:
        metrics = f"127.0.0.1:{free.getsockname()[1]}"
    with Cli(folder).serving("all", "--metrics", metrics) as process:
        client = Client(folder / ".massloop", process.address)
        cli = Cli(folder, MASSLOOP_SERVER=process.address)
        yield SimpleNamespace(
            client=client,
            cli=cli,
            metrics=metrics,
            address=process.address,
            home=folder / ".massloop",
        )


@pytest.fixture
def model():
    """Answers only while `open` is set."""

    def script(request):
        if "tools" in request:
            server.waiting.set()
            server.open.wait()
        return capable_model(request)

    with OpenAIServer(script) as server:
        server.open, server.waiting = threading.Event(), threading.Event()
        yield server
        server.open.set()


def scrape(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics") as page:
        return list(text_string_to_metric_families(page.read().decode()))


def test_alerts_and_panels_ask_only_for_what_is_exported(served, model, tmp_path):
    model.open.set()
    status = served.client.run(write_project(tmp_path, model.url, generations=1))
    families = scrape(served.metrics)
    samples = [sample for family in families for sample in family.samples]
    # These have no value until a model is trained, a judge is tested, or TLS is in use.
    idle = {family.name for family in families if not family.samples}
    idle.add("massloop_certificate_expiry_timestamp_seconds")
    for query in (*QUERIES, *(rule["expr"] for rule in ALERTS.values())):
        for name, matchers in selectors(query):
            found = [sample.labels for sample in samples if sample.name == name]
            assert found or name in idle, name
            for label, _, values in (one for one in matchers if one[0] != "namespace"):
                assert set(values.split("|")) <= {labels.get(label) for labels in found}, query

    def total(name, **labels):
        own = (s for s in samples if s.name == name and labels.items() <= s.labels.items())
        return sum(sample.value for sample in own)

    assert total("massloop_tokens_total", direction="input") == status.usage.input_tokens
    assert total("massloop_episodes_total") == status.usage.episodes
    assert total("massloop_runs", status="completed") == 1
    ours = [family for family in families if family.name.startswith("massloop_")]
    values = {value for family in ours for one in family.samples for value in one.labels.values()}
    assert not values & {status.run, status.mandate, "one", "two"}
    manual = (ROOT / "docs/operating.md").read_text()
    names = (family.name.removeprefix("massloop_") for family in ours)
    assert [name for name in names if not re.search(rf"`{name}(_total)?[`{{]", manual)] == []


def test_a_detached_run_is_paused_given_more_budget_and_cancelled(served, model, tmp_path):
    client, config = served.client, write_project(tmp_path, model.url, budget={"tokens": 5_000})
    run = client.run(config, detach=True).run
    model.waiting.wait()
    raised = client.resume(run, {"budget.tokens": 50_000}, detach=True)
    assert (raised.status, raised.settings.budget.tokens) == ("running", 50_000)
    assert served.cli.json("pause", run)["status"] == "paused"
    assert client.resume(run, detach=True).status == "running"
    assert "is cancelled" in served.cli("cancel", run).stdout
    assert client.status(run) == client.replay(run)
    with pytest.raises(InputError, match="not moving"):
        client.pause(run)


def test_a_homes_run_says_when_nothing_drives_it(model, tmp_path):
    cli, client = Cli(tmp_path), Client(tmp_path / ".massloop")
    running = cli.start("run", write_project(tmp_path, model.url))
    model.waiting.wait()
    assert client.status().detail == ""
    running.kill()
    running.communicate()
    wait_for(lambda: "no process is driving it" in client.status().detail)
    assert client.cancel("last").status == "cancelled"


def test_limits_reach_a_real_client_as_errors_and_streams_are_given_back(served):
    dialer = Dialer.of_operator(Home(served.home))
    with closing(Connection(served.address, dialer)) as connection:

        def follow():
            stream = connection.stream(connection.stub.ReadLog, ReadLogRequest(follow=True))
            next(stream)
            return stream

        def admitted():
            with suppress(OutageError):
                return follow()
            return None

        with tempfile.TemporaryFile() as sparse:
            sparse.truncate(BYTES["artifact"] + 1)
            with pytest.raises(InputError, match="no artifact of more than"):
                connection.artifacts.put_file(sparse)
        streams = [follow() for _ in range(STREAMS_EACH)]
        with pytest.raises(OutageError, match="log streams from one caller"):
            follow()
        streams.pop().close()
        wait_for(admitted)
