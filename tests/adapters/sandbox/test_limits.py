import asyncio
import contextlib
import os
import select
import subprocess
import sys
import time

import pytest

from tests.support.environment_contract import HOLDS_ITS_OUTPUT

# A daemon in a session of its own, whose parent is gone. It holds a pipe for as long as it lives.
DAEMON = "(setsid bash -c 'exec 3> alive; touch ready; exec sleep 600' &)\n"
DAEMON += "until [ -e ready ]; do sleep 0.02; done\n"


@pytest.fixture
def daemon_is_gone(run):
    os.mkfifo(run.workspace / "alive")
    pipe = os.open(run.workspace / "alive", os.O_RDONLY | os.O_NONBLOCK)
    # A pipe becomes readable at its end: once somebody has opened it, and all have let it go.
    yield lambda patience=0: bool(select.select([pipe], [], [], patience)[0])
    os.close(pipe)


def test_a_daemon_ends_with_its_command(run, daemon_is_gone):
    assert run(DAEMON).status == 0
    assert daemon_is_gone()


def test_a_timeout_kills_the_whole_tree_and_keeps_the_output(run, daemon_is_gone):
    seconds = 0.3
    script = f"trap '' TERM; {DAEMON} echo so far; sleep 600"
    while not (ended := run(script, seconds=seconds)).output:
        seconds *= 2  # A busy machine may not have got that far.
        (run.workspace / "ready").unlink(missing_ok=True)
    assert (ended.limit, ended.status, ended.output) == ("time", 137, "so far\n")
    assert daemon_is_gone()


def test_cancellation_kills_the_whole_tree_before_it_returns(run, daemon_is_gone):
    async def cancel():
        task = asyncio.create_task(run.start(f"{DAEMON} sleep 600"))
        while not (run.workspace / "ready").exists() and not task.done():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert not daemon_is_gone()
        while task.cancel():  # noqa: ASYNC110 - again and again, as an impatient caller might.
            await asyncio.sleep(0.001)
        assert task.cancelled()
        assert daemon_is_gone()

    asyncio.run(cancel())


def test_cancellation_at_any_moment_leaves_no_folder(run, monkeypatch, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    for seconds in (0.001, 0.01, 0.03, 0.08):
        with contextlib.suppress(TimeoutError):
            asyncio.run(asyncio.wait_for(run.start("sleep 600"), seconds))
        assert not list(temporary.iterdir())


def test_killing_the_executor_kills_the_whole_tree(run, daemon_is_gone):
    code = f"""if True:
        import asyncio, pathlib
        from massloop.domain.settings import SandboxSettings
        from massloop.adapters.sandbox.open import open_sandbox
        from massloop.adapters.sandbox.port import Command
        command = Command({DAEMON + "sleep 600"!r}, pathlib.Path({str(run.workspace)!r}), 600)
        asyncio.run(open_sandbox(SandboxSettings(kind={run.kind!r})).run(command))"""
    with subprocess.Popen([sys.executable, "-c", code]) as executor:
        try:
            while not (run.workspace / "ready").exists() and executor.poll() is None:
                time.sleep(0.01)
            assert not daemon_is_gone()
        finally:
            executor.kill()
    assert daemon_is_gone(patience=60)


def test_memory_is_summed_over_processes(run):
    hold = "python -S -c 'import time; x = b\"x\" * (40 << 20); time.sleep({})'".format
    assert run(hold(0.3), memory_mb=80).status == 0
    assert run(f"{hold(600)} & {hold(600)} & {hold(600)}", memory_mb=80).limit == "memory"


@pytest.mark.sandbox
def test_memory_that_forked_workers_share_counts_once(shell):
    code = "import os, time; x = b'x' * (40 << 20); os.fork(); os.fork(); time.sleep(0.5)"
    assert shell("landlock").python(code, memory_mb=100).status == 0


def test_processes_are_limited_even_for_root(run):
    sleepers = "for ((i = 0; i < {}; i++)); do setsid sleep {} & done; wait".format
    assert run(sleepers(7, 0.3), processes=8).status == 0
    assert run(sleepers(24, 600), processes=8).limit == "processes"


def test_output_is_limited(run):
    assert run("printf %1024s", output_kb=1).status == 0
    for script in ("printf %1025s", "yes"):
        ended = run(script, output_kb=1)
        assert (ended.limit, len(ended.output)) == ("output", 1024)
        assert ended.status


def test_the_workspace_is_limited_and_can_be_cleared_again(run):
    fill = "for n in 1 2 3; do head -c 500000 /dev/zero > {}/$n; done".format
    assert run(fill('"$TMPDIR"') + "; sleep 600", workspace_mb=1).limit == "workspace"
    ended = run(fill(".") + "; head -c 9000000 /dev/zero > big; exit 0", workspace_mb=1)
    assert (ended.limit, bool(ended.status)) == ("workspace", True)
    assert all(path.stat().st_size <= 2**20 + 1 for path in run.workspace.iterdir())
    assert run("rm ./*", workspace_mb=1).status == 0


def test_a_command_that_holds_its_outputs_lock_still_meets_the_time_limit(run):
    seconds = 0.5
    while not (ended := run.python(HOLDS_ITS_OUTPUT, seconds=seconds)).output:
        seconds *= 2  # A busy machine may not have got that far.
    assert (ended.limit, ended.output) == ("time", "begun.")
