"""Commands that share a limit of memory with their executor."""

import asyncio
import math
import subprocess
import sys
from contextlib import AsyncExitStack, contextmanager, suppress

import pytest

from massloop.adapters.sandbox.admission import Admission, MemoryShortError
from massloop.adapters.sandbox.supervisor import cgroup
from massloop.adapters.sandbox.waits import pausing
from tests.support.disks import small_cgroup

GIB = 1 << 30


@pytest.fixture
def group(tmp_path, monkeypatch):
    """A group of version 2 with 8 GiB, below one with no limit. Call it to set its use."""
    (folder := tmp_path / "pod").mkdir()
    (tmp_path / "memory.max").write_text("max\n")
    (folder / "memory.max").write_text(f"{8 * GIB}\n")
    monkeypatch.setattr(cgroup, "groups", lambda name: [] if name else [folder, tmp_path])
    monkeypatch.setattr("os.sysconf", lambda _: 1 << 20)

    def use(held, cached=0):
        (folder / "memory.current").write_text(f"{(held + cached) * GIB}\n")
        (folder / "memory.stat").write_text(f"anon {held * GIB}\ninactive_file {cached * GIB}\n")

    use(1)
    return use


async def enters(stack, admission, owner=None, size=4 * GIB, seconds=60):
    with suppress(TimeoutError):
        async with asyncio.timeout(0.05):
            await stack.enter_async_context(admission.admitted(owner or object(), size, seconds))
        return True
    return False


def test_a_command_waits_while_little_is_free_and_its_episodes_clock_stops(group):
    pauses = []

    @contextmanager
    def pause():
        pauses.append("began")
        yield

    async def play():
        admission = Admission(cgroup.limited_memory())
        async with AsyncExitStack() as stack:
            episodes = [object() for _ in range(4)]
            assert [await enters(stack, admission, one) for one in episodes] == [True] * 4
            group(1, cached=7)
            assert await enters(stack, admission)
            group(6)
            with pausing(pause):
                assert not await enters(stack, admission)
            assert await enters(stack, admission, episodes[0])
            assert await enters(stack, admission, seconds=math.inf)
        async with AsyncExitStack() as stack:
            assert await enters(stack, admission), "alone, it has nothing to wait for"

    asyncio.run(play())
    assert pauses == ["began"]


def test_once_memory_has_run_short_whole_limits_must_fit(group):
    async def play():
        admission = Admission(cgroup.limited_memory())
        with pytest.raises(MemoryShortError):
            async with admission.admitted("a", 4 * GIB, 60):
                raise MemoryShortError
        async with AsyncExitStack() as stack:
            sizes = (4 * GIB, 4 * GIB, GIB)
            assert [await enters(stack, admission, size=s) for s in sizes] == [True, False, True]

    asyncio.run(play())


PROGRAM = """
import asyncio, pathlib, sys
from massloop.adapters.sandbox.open import open_sandbox
from massloop.adapters.sandbox.port import Command
from massloop.domain.settings import SandboxSettings
from massloop.errors import OutageError

GROW = "import time; [(b'x' * (n + 2**20), time.sleep(0.005)) for n in range(9999)]"

async def episode(script):
    sandbox = open_sandbox(SandboxSettings(kind="none", memory_mb=256))
    while True:
        try:
            return (await sandbox.run(Command(script, pathlib.Path(), 100))).limit
        except OutageError:
            print("again")

async def main():
    print(await asyncio.gather(*map(episode, ["sleep 1", *[f'python -Sc "{GROW}"'] * 3])))

asyncio.run(main())
"""


def test_runaway_commands_meet_their_own_limits_and_the_kernel_kills_nothing(tmp_path):
    """The chart's proportions: each command may take half of what the executor may."""
    limits = dict.fromkeys(("memory.max", "memory.limit_in_bytes"), 512 << 20)
    limits |= {"memory.swap.max": 0, "memory.swappiness": 0}
    count = "from massloop.adapters.sandbox.supervisor import machine as m\n"
    count += "print(m._count(m._counters()[0], b'oom_kill'))"
    with small_cgroup("memory", limits) as enter:
        command = [sys.executable, "-c", PROGRAM + count]
        printed = subprocess.check_output(command, cwd=tmp_path, preexec_fn=enter, text=True)
    assert printed.splitlines()[-2:] == ["[None, 'memory', 'memory', 'memory']", "0"]
