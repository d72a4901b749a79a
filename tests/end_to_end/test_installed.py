"""The package as users install it, away from the checkout."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.project import Cli, write_project

ROOT = Path(__file__).parents[2]


def installed(folder, requirement, *flags):
    """The real command, from an environment of its own."""
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    pins = ("--constraint", ROOT / "constraints.txt")
    subprocess.run(
        [folder / "venv/bin/pip", "install", "-q", *pins, *flags, requirement], check=True
    )
    return Cli(folder, program=[folder / "venv/bin/massloop"])


@pytest.mark.install
def test_the_base_install_from_a_git_url_searches_with_no_pytorch(tmp_path, model):
    cli = installed(tmp_path, f"git+file://{ROOT}")
    assert not list((tmp_path / "venv").glob("lib/*/site-packages/torch"))
    assert cli.json("run", write_project(tmp_path, model.url))["stop_reason"] == "completed"
    cli("export", "last", "--generation", 1, "--to", "out")
    cli("audit", "export", "last", "bundle.zip")
    assert cli.json("audit", "verify", "bundle.zip", "--trust", ".massloop/keys/principal.pub")[
        "ok"
    ]
    cli("init", "demo")
    assert "`local`" in cli("run", "demo/massloop.yaml", status=1).stderr


@pytest.mark.install
@pytest.mark.model
@pytest.mark.timeout(1500)
def test_the_wheel_takes_a_raw_csv_to_a_better_workflow_with_a_real_model(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    cli = installed(tmp_path, next(tmp_path.glob("*.whl")), "--no-deps")
    # The dependencies are borrowed. The checkout is not, as a folder named so has no .pth read.
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + os.linesep)

    cli("init", "tickets", "--from", ROOT / "examples/tickets/tickets.csv")
    short = (
        "tasks.sample={holdout: 8, test: 32}",
        "search.race={heats: 1, candidates: 2, tasks: 32}",
    )
    status = cli.json("run", "tickets", *(word for each in short for word in ("--set", each)))
    assert status["result"]["after"] >= status["result"]["before"] + 0.15
    assert cli("predict", "last", "I forgot my password and cannot log in.").stdout == "keystone\n"
    assert cli.json("replay", "last") == status
    assert cli.json("audit", "verify", "last", "--trust", ".massloop/keys/principal.pub")["ok"]
