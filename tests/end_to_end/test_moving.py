"""A run goes from a laptop to Kafka and S3, with other keys and another model server, and back."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from massloop import Client
from massloop.errors import FatalError
from tests.fakes.broker import new_topic, own_broker
from tests.fakes.openai_server import OpenAIServer
from tests.fakes.project import Cli, capable_model, wait_for, write_project
from tests.fakes.s3 import own_s3, secret_of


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
    with own_broker() as broker, own_s3() as s3, OpenAIServer(capable_model) as served:
        stores = s3.environment()
        bucket = {
            "MASSLOOP_BACKUP_AWS_ENDPOINT_URL": s3.url,
            "MASSLOOP_BACKUP_AWS_ACCESS_KEY_ID": "keeper",
            "MASSLOOP_BACKUP_AWS_SECRET_ACCESS_KEY": secret_of("keeper"),
        }
        shared = {"MASSLOOP_LOG": f"kafka://{broker.address}/{new_topic()}", **stores, **bucket}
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
                    broker.stop()
                finally:
                    release.set()
                broker.start()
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
