"""What works inside."""

import os
import sys
import venv

import pytest

from massloop.adapters.sandbox.port import Exit
from massloop.errors import FatalError


def test_a_command_starts_in_the_workspace_and_gives_its_status_and_output(run):
    ended = run(r"echo out; echo err >&2; printf '\377\001'; cat; yes | head -1 > made; exit 3")
    assert ended == Exit(3, "out\nerr\n\ufffd\x01")
    assert (run.workspace / "made").read_text() == "y\n"


def test_an_odd_script_is_the_commands_failure_and_not_the_sandboxs(run):
    assert run("#" + "x" * 200_000 + "\necho long").output == "long\n"
    assert run("\0\ud800 (").status
    assert run("chmod 000 .; kill -TERM $$").status == 143
    assert run("true") == Exit(0, "")


def test_everyday_tools_work(run):
    script = """set -e
        echo 'echo ran' > a; chmod +x a; mkdir b c; cp -p a b; tar cf t b; tar xf t -C c
        c/b/a; mv c/b/a c/moved; awk '{print $2}' <(cat c/moved) > /dev/stdout; whoami > /dev/null
        timeout 0.01 sleep 5 || echo $?"""
    assert run(script) == Exit(0, "ran\nran\n124\n")


def test_the_environment_and_open_files_are_not_inherited(run, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    with (tmp_path / "open").open("w") as file:
        os.set_inheritable(file.fileno(), True)
        (run.workspace / "open").touch()
        script = "env; for n in $(seq 3 200); do test -e /dev/fd/$n && echo leaked $n; done"
        output = run(script, read_only=("open",)).output
    assert "PATH=" in output
    assert "sk-secret" not in output
    assert "leaked" not in output


def test_the_temporary_folder_is_private_and_removed(run, monkeypatch, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    assert run('cd "$TMPDIR" && mkdir -p a/b && touch ~/mine && ls -d a mine').output == "a\nmine\n"
    assert run('cd "$TMPDIR"; ls -d a mine 2>&-; mkdir -p a/b; chmod 000 a').output == ""
    assert not list(temporary.iterdir())


def test_numpy_and_pandas_work_under_the_default_limits(confined):
    code = "import numpy, pandas, sys\n"
    code += "print(sys.prefix, pandas.DataFrame(numpy.eye(99)).dot(numpy.ones(99)).sum())"
    assert confined.python(code) == Exit(0, f"{sys.prefix} 99.0\n")


def test_the_chosen_python_brings_its_packages_but_not_its_project(confined, tmp_path):
    project = tmp_path / "analysis"
    venv.create(project, symlinks=True)  # The hardest case: the project is the environment.
    (project / ".env").write_text("secret")
    packages = next(project.glob("lib/python*/site-packages"))
    (packages / "chosen.py").write_text("NAME = 'chosen'")
    (packages / "editable.pth").write_text(str(project))
    (project / "bin/python").unlink()
    (project / "bin/python3").unlink()
    (project / "bin/odd-name").symlink_to(os.path.realpath(sys.executable))
    (tmp_path / "link").symlink_to(project)
    code = "-c 'import chosen; print(chosen.NAME)'"
    ended = confined(
        f"python {code}; python3 {code}; cat {project}/.env 2>/dev/null",
        python=str(tmp_path / "link/bin/odd-name"),
    )
    assert ended == Exit(1, "chosen\nchosen\n")


@pytest.mark.parametrize("python", ["/no/such/python", "true"])
def test_a_wrong_interpreter_is_named(shell, python):
    with pytest.raises(FatalError, match=f"sandbox.python is '{python}'"):
        shell("none")("true", python=python)
