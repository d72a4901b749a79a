import pytest

from massloop.adapters.sandbox import host
from massloop.adapters.sandbox.bubblewrap import Bubblewrap, find_bubblewrap
from massloop.adapters.sandbox.host import sandbox_kind
from massloop.domain.settings import SandboxSettings
from massloop.errors import FatalError


@pytest.mark.parametrize(
    ("bubblewrap", "abi", "kinds"),
    [
        (True, 6, ["bubblewrap", "bubblewrap", "landlock", "none"]),
        (False, 3, ["landlock", None, "landlock", "none"]),
        (False, 2, [None, None, None, "none"]),
    ],
)
def test_a_kind_that_was_named_is_never_replaced_by_another(monkeypatch, bubblewrap, abi, kinds):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(host, "find_bubblewrap", lambda: bubblewrap)
    monkeypatch.setattr(host, "_landlock_abi", lambda: abi)
    monkeypatch.setattr(host.kernel, "ARCHITECTURES", [host.os.uname().machine])
    asked = ["auto", "bubblewrap", "landlock", "none"]
    assert [sandbox_kind(SandboxSettings(kind=kind)) for kind in asked] == kinds


def test_a_bubblewrap_that_is_denied_namespaces_does_not_count(monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\nexit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_bubblewrap.__wrapped__() is None


def test_with_no_sandbox_nothing_runs_and_the_error_gives_both_ways_out(monkeypatch, shell):
    monkeypatch.setattr("sys.platform", "darwin")
    run = shell("auto")
    with pytest.raises(FatalError, match=r"install bubblewrap.*sandbox\.kind: none"):
        run("touch ran")
    assert not (run.workspace / "ran").exists()


@pytest.mark.sandbox
def test_a_sandbox_that_fails_to_start_is_not_blamed_on_the_command(monkeypatch, shell):
    monkeypatch.setattr(host, "find_bubblewrap", lambda: Bubblewrap("/no/bwrap", True))
    with pytest.raises(FatalError, match=r"could not start.*/no/bwrap"):
        shell("bubblewrap")("true")
