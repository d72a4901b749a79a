"""What the machine runs out of is an error. What the command runs out of is its result."""

import errno
import os
import subprocess
import sys

import pytest

from massloop.adapters.sandbox import bubblewrap
from massloop.adapters.sandbox.supervisor.machine import Machine
from massloop.adapters.sandbox.supervisor.plan import Plan
from massloop.errors import HostError, OutageError
from tests.support.disks import small_cgroup, small_disk

QUIETLY = "head -c 6000000 /dev/zero > {0}/big 2>/dev/null; rm {0}/big; echo right".format


@pytest.mark.parametrize(
    "script",
    [
        QUIETLY("."),
        "fallocate -l 6000000 big; rm -f big",
        "head -c 6000000 /dev/zero > big 2>/dev/null; sleep 600",
    ],
)
def test_a_disk_that_was_full_for_a_moment_is_no_result(run, script):
    with small_disk(run.workspace), pytest.raises(HostError, match=f"{run.workspace} was full"):
        run(script)


def test_the_temporary_folders_disk_counts_too(run, tmp_path, monkeypatch):
    with small_disk(tmp_path / "tmp") as temporary:
        monkeypatch.setattr("tempfile.tempdir", str(temporary))
        with pytest.raises(HostError, match=f"{temporary} was full"):
            run(QUIETLY('"$TMPDIR"'))
        assert run("head -c 9000000 /dev/zero > kept").status == 0


def test_a_disk_that_is_out_of_files_is_full(run):
    with small_disk(run.workspace, "size=2g,nr_inodes=20"), pytest.raises(HostError):
        run("touch {1..30}; rm ./*")


def test_a_small_disk_that_is_enough_and_a_commands_own_limit_give_results(run):
    with small_disk(run.workspace, "size=45m"):
        assert run(QUIETLY(".")).output == "right\n"
    with small_disk(run.workspace):
        fill = "for n in {1..9}; do head -c 900000 /dev/zero > $n; done"
        assert run(fill, workspace_mb=1).limit == "workspace"


def test_a_command_cannot_talk_its_way_out_of_a_score(run):
    codes = (errno.ENOSPC, errno.EDQUOT, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
    ended = run(f"echo {' '.join(map(os.strerror, codes))}; kill -9 $$", workspace_mb=1)
    assert (ended.status, ended.limit) == (137, None)


def test_what_was_written_is_held_against_the_room_with_no_disk_of_our_own(tmp_path, monkeypatch):
    """Needs no privilege."""
    small = os.statvfs_result((4096, 4096, 1024, 1024, 1024, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: small)
    plan = Plan(
        [], {}, "", "", [str(tmp_path)], 1, 1, 1, 1, 1 << 30, False, 0, [], "", False, [], 0, []
    )
    for size, lack in ((1 << 20, None), (6 << 20, ("disk", str(tmp_path)))):
        machine = Machine(plan)
        script = f"head -c {size} /dev/zero > big; rm big"
        subprocess.run(script, shell=True, cwd=tmp_path, check=True)
        assert machine.lack(b"") == lack


def within(enter, run, script, **settings):
    """How a command ends, or the error, from a process that `enter` has limited."""
    code = f"""if True:
        import asyncio, pathlib
        from massloop.domain.settings import SandboxSettings
        from massloop.adapters.sandbox.open import open_sandbox
        from massloop.adapters.sandbox.port import Command
        sandbox = open_sandbox(SandboxSettings(kind={run.kind!r}, **{settings!r}))
        try:
            print(asyncio.run(sandbox.run(Command({script!r}, pathlib.Path(), 100))))
        except Exception as error:
            print(repr(error))"""
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=run.workspace, preexec_fn=enter, text=True)


def test_a_kill_for_the_machines_lack_of_memory_is_no_result(run):
    limits = dict.fromkeys(("memory.max", "memory.limit_in_bytes"), 250 << 20)
    script = "python -S -c 'b\"x\" * (400 << 20)' 2>/dev/null; true"
    with small_cgroup("memory", limits | {"memory.swap.max": 0, "memory.swappiness": 0}) as enter:
        assert "overloaded: it ran out of memory" in within(enter, run, script)
        assert "limit='memory'" in within(enter, run, script, memory_mb=64)


def test_a_fork_that_the_machine_refused_is_no_result(run):
    script = "sh -c 'for n in $(seq 60); do sleep 5 & done' 2>/dev/null; true"
    with small_cgroup("pids", {"pids.max": 40}) as enter:
        assert "overloaded: it ran out of processes" in within(enter, run, script)


def test_a_sandbox_that_cannot_start_for_now_is_tried_again(run, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    bubblewrap.find_bubblewrap.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", refuse)
        with pytest.raises(OutageError, match="Too many open files"):
            run("true")
    assert run("true").status == 0
