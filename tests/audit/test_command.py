"""The real command, on a run of the real services."""

import shutil
import sqlite3
import sys
import threading
from contextlib import closing

import pytest

from massloop import Client, MassloopError
from tests.support.openai_server import OpenAIServer
from tests.support.project import Cli, capable_model, write_project

WITHOUT_TORCH = (
    "import sys; sys.modules['torch'] = None; from massloop_cli.main import main; main()"
)


def copy_log(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def test_an_outsider_verifies_a_run_and_a_log_put_back_to_a_backup_shows(tmp_path):
    home, outside = tmp_path / ".massloop", tmp_path / "outside"
    trust, kept, bundle = (outside / name for name in ("key.pub", "kept", "bundle.zip"))
    cli, outsider = Cli(tmp_path), Cli(outside, (sys.executable, "-c", WITHOUT_TORCH))
    asked, release = threading.Event(), threading.Event()

    def script(request):
        if "response_format" in request and "Writer" in str(request["messages"]):
            asked.set()
            release.wait()
        return capable_model(request)

    with OpenAIServer(script) as model, cli.serving("all") as server:
        config = write_project(tmp_path, model.url, generations=1, search={"iterations": 1})
        remote = Client(home, server.address)
        try:
            run = remote.run(config, detach=True).run
            asked.wait()
            saved = cli.json("audit", "checkpoint", run, kept, "--server", server.address)
            copy_log(home / "events.sqlite", tmp_path / "backup")
            shutil.copy(home / "keys" / "principal.pub", trust)
            assert remote.audit_verify(run, trust=trust, checkpoints=[kept]).ok
        finally:
            release.set()
        events = list(remote.events(run, follow=True))[-1].sequence
        assert saved["events"] < events == remote.audit_export(run, tmp_path / "served.zip").events

    assert "Wrote" in cli("audit", "export", run, bundle).stdout
    assert bundle.read_bytes()[:-1000] == (tmp_path / "served.zip").read_bytes()[:-1000]
    verify = ("audit", "verify", bundle, "--trust", trust)
    found = outsider.json(*verify, "--checkpoint", kept)
    assert (found["ok"], found["events"], found["problems"]) == (True, events, [])
    assert found["checked"]["classes"] == 2
    assert sorted(outside.iterdir()) == [bundle, kept, trust]
    assert "passes" in cli("audit", "verify", "last", "--trust", trust).stdout

    bundle.write_bytes(bundle.read_bytes().replace(b'{"sequence":7,', b'{"sequence":8,'))
    assert "event 7: event 8 stands in its place" in outsider(*verify, status=1).stdout
    bundle.write_bytes(b"no zip")
    assert "is refused" in outsider(*verify, status=2).stderr

    copy_log(tmp_path / "backup", home / "events.sqlite")
    (problem,) = Client(home).audit_verify(run, trust=trust).problems
    assert "cut short" in problem.message
    with pytest.raises(MassloopError, match="shortened or rewritten"):
        Client(home).audit_export(run, outside / "again.zip")
