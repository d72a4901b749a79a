"""A run goes from a laptop to Kafka and S3, with other keys and another model server, and back."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from massloop import Client
from massloop.errors import FatalError, InputError
from tests.support.broker import new_topic, own_broker
from tests.support.gate import gate
from tests.support.openai_server import OpenAIServer
from tests.support.project import Cli, capable_model, wait_for, write_project
from tests.support.s3 import own_s3, secret_of
from tests.support.tiny_model import make_tiny_model


def pause_at(model, request_number):
    """Two events: the model has stalled on that request, and it may go on."""
    stalled, release = threading.Event(), threading.Event()

    def script(request):
        if len(model.requests) >= request_number:
            stalled.set()
            release.wait()
        return capable_model(request)

    model.script = script
    return stalled, release


@contextmanager
def client_with(home, server=None, **environment):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, str(value))
        yield Client(home, server)


@pytest.mark.broker
@pytest.mark.s3
def test_a_run_moves_to_a_cluster_in_mid_flight_and_outlives_a_brokers_restart(
    tmp_path, model, cli
):
    laptop, keys = tmp_path / ".massloop", tmp_path / "secrets"
    trusted, (stalled, release) = laptop / "keys/principal.pub", pause_at(model, 12)
    config = write_project(tmp_path, model.url, generations=1, search={"iterations": 1})
    running = cli.start("run", config)
    try:
        assert stalled.wait(240)
        assert cli.json("backup", "backup")["problems"] == []
    finally:
        running.kill()
        running.communicate()
        release.set()

    def verified(client):
        audit = client.audit_verify("last", trust=trusted)
        assert audit.ok, audit.problems
        return audit.events

    Client().secrets(keys).init()
    with (
        own_broker() as broker,
        gate(broker.address) as proxy,
        own_s3() as s3,
        OpenAIServer(capable_model) as served,
    ):
        stores = s3.environment()
        bucket = {
            "MASSLOOP_BACKUP_AWS_ENDPOINT_URL": s3.url,
            "MASSLOOP_BACKUP_AWS_ACCESS_KEY_ID": "keeper",
            "MASSLOOP_BACKUP_AWS_SECRET_ACCESS_KEY": secret_of("keeper"),
        }
        shared = {"MASSLOOP_LOG": f"kafka://{proxy.address}/{new_topic()}", **stores, **bucket}
        shared["MASSLOOP_MODEL_URLS"] = served.url
        cluster = Cli(tmp_path, MASSLOOP_HOME="pod", MASSLOOP_KEYS=str(keys), **shared)
        with cluster.serving("all", "--trust", trusted) as server:
            with client_with(tmp_path / "job", **shared) as job:
                for refused in (lambda: job.restore(tmp_path / "backup"), job.clean):
                    with pytest.raises(FatalError, match="stop every service"):
                        refused()
            assert "Restored" in cluster("restore", "backup", "--merge").stdout

            with (
                client_with(
                    laptop, server.address, MASSLOOP_KEYS=keys / "operators/admin"
                ) as remote,
                ThreadPoolExecutor(1) as pool,
            ):
                moved, (stalled, release) = verified(remote), pause_at(served, 6)
                resumed = pool.submit(remote.resume, "last", [f"model.url={served.url}"])
                try:
                    wait_for(lambda: stalled.is_set() or resumed.done())
                    # This broker loses what it acknowledges while it shuts down.
                    proxy.mute = True
                    broker.stop()
                finally:
                    release.set()
                broker.start()
                proxy.mute = False
                finished = resumed.result()
                assert stalled.is_set()
                assert finished.stop_reason == "completed"
                assert verified(remote) > moved
            with client_with(tmp_path / "job", **shared) as job:
                assert job.backup("s3://sealed/backup").problems == []
                server.terminate()
                assert server.wait() == 0
                assert job.clean().kept > 0
        with client_with(tmp_path / "back", **bucket) as back:
            back.restore("s3://sealed/backup")
    assert back.status().state_digest == finished.state_digest
    assert verified(back) == finished.events


@contextmanager
def moved(folder, trusted, model):
    """A client of a server with keys of its own, which has had the laptop's backup."""
    laptop, keys = folder / ".massloop", folder / "secrets"
    assert Client(laptop).backup(folder / "backup").problems == []
    Client(folder / "pod").restore(folder / "backup")
    Client().secrets(keys).init()
    cluster = Cli(
        folder, MASSLOOP_HOME="pod", MASSLOOP_KEYS=str(keys), MASSLOOP_MODEL_URLS=model.url
    )
    with (
        cluster.serving("all", "--trust", trusted) as server,
        client_with(laptop, server.address, MASSLOOP_KEYS=keys / "operators/admin") as remote,
    ):
        yield remote


def test_a_run_with_a_written_mandate_goes_on_once_its_principal_has_amended_it(
    tmp_path, model, client
):
    key, trusted = tmp_path / "boss", client.keygen(tmp_path / "boss")
    config = write_project(tmp_path, model.url, generations=1, search={"iterations": 0})
    (tmp_path / "mandate.yaml").write_text("standing: {contracts: any, agents: 5}\n")
    client.grant(config, key=key)
    assert client.run(config, ["budget.tokens=300"]).stop_reason == "token_budget"
    with moved(tmp_path, trusted, model) as remote:
        with pytest.raises(InputError, match="massloop mandate amend"):
            remote.resume("last", ["budget.tokens=null"])
        remote.amend(config, key=key)
        assert remote.resume("last", ["budget.tokens=null"]).stop_reason == "completed"
        assert remote.audit_verify("last", trust=trusted).problems == []
        remote.audit_export("last", tmp_path / "bundle.zip")
    assert client.audit_verify(tmp_path / "bundle.zip", trust=trusted).problems == []


def test_a_run_moves_from_the_embedded_model_to_a_served_one_and_trains_there(tmp_path, client):
    name, trusted = (
        str(make_tiny_model(tmp_path / "tiny")),
        tmp_path / ".massloop/keys/principal.pub",
    )
    config = write_project(
        tmp_path,
        None,
        generations=1,
        model={"name": name},
        episode={"max_reply_tokens": 8},
        search={"iterations": 0},
        collection={"against_bare": "skip"},
        training={"enabled": True, "steps": 1, "rank": 2},
    )
    assert client.run(config, ["budget.tokens=1"]).stop_reason == "token_budget"
    with (
        OpenAIServer(capable_model, model=name) as served,
        moved(tmp_path, trusted, served) as remote,
    ):
        status = remote.resume("last", ["budget.tokens=null", f"model.url={served.url}"])
        assert (status.stop_reason, status.generations[1].status) == ("completed", "promoted")
        assert served.loads
        assert remote.audit_verify("last", trust=trusted).problems == []
