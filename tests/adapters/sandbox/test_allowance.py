import json
import sys
from pathlib import Path

import pytest

from massloop.adapters.sandbox import allowance
from massloop.domain.settings import SandboxSettings
from massloop.errors import FatalError


@pytest.fixture
def allow(monkeypatch):
    return lambda *entries: monkeypatch.setenv(
        "MASSLOOP_SANDBOX_ALLOW", json.dumps(list(map(str, entries)))
    )


def test_a_server_runs_nothing_unconfined_unless_its_owner_allows_it(shell, allow):
    run = shell("none")
    allow()
    with pytest.raises(FatalError, match=r"does not allow sandbox\.kind: none"):
        run("touch ran")
    assert not (run.workspace / "ran").exists()
    allow("none")
    assert run("echo ran").output == "ran\n"


def test_a_run_gets_only_the_network_folders_and_python_that_are_allowed(shell, allow, tmp_path):
    run, data = shell("none"), tmp_path / "data"
    (data / "prices").mkdir(parents=True)
    (data / "link").symlink_to(tmp_path)
    allow("none", data)
    assert run("true", readable=[str(data / "prices")]).status == 0
    for name in (tmp_path, data / "..", data / "link", f"{data}-other"):
        with pytest.raises(FatalError, match=r"in sandbox\.readable"):
            run("true", readable=[str(name)])
    with pytest.raises(FatalError, match=r"sandbox\.network"):
        run("true", network=True)
    with pytest.raises(FatalError, match=r"as sandbox\.python"):
        run("true", python=sys.executable)
    allow("none", "network", Path(sys.executable).parent)
    assert run("true", network=True, python=sys.executable).status == 0


@pytest.mark.parametrize("text", ["/data", '"none"', '["data"]', "[1]"])
def test_an_allowance_that_cannot_be_read_allows_nothing(shell, monkeypatch, text):
    monkeypatch.setenv("MASSLOOP_SANDBOX_ALLOW", text)
    with pytest.raises(FatalError, match="MASSLOOP_SANDBOX_ALLOW must be a JSON list"):
        shell("none")("true")


def test_mounted_keys_stay_hidden_inside_a_readable_folder(confined, monkeypatch, tmp_path):
    mounts = tmp_path / "mounts"
    (mounts / "keys").mkdir(parents=True)
    attempts = []
    for file in (mounts / "data", mounts / "keys/executor.key"):
        file.write_text("x")
        attempts.append(f"cat {file}")
    assert confined.allowed(attempts, readable=[str(mounts)]) == attempts
    monkeypatch.setenv("MASSLOOP_KEYS", str(mounts / "keys"))
    assert confined.allowed(attempts, readable=[str(mounts)]) == attempts[:1]


def test_a_deployed_server_allows_nothing_by_default_and_checks_its_list_at_start(monkeypatch):
    unconfined = SandboxSettings(kind="none")
    monkeypatch.setenv(allowance.VARIABLE, "")
    allowance.settle_allowance(deployed=False)
    allowance.refuse_excess(unconfined)
    allowance.settle_allowance(deployed=True)
    with pytest.raises(FatalError, match="does not allow"):
        allowance.refuse_excess(unconfined)
    monkeypatch.setenv(allowance.VARIABLE, "network")
    with pytest.raises(FatalError, match="must be a JSON list"):
        allowance.settle_allowance(deployed=False)
