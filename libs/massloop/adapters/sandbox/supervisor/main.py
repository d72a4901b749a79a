"""Reads a plan, runs its command, and writes `[status, limit, lack]` as a line, then the output.

Standard input stays open after the plan. Anything more on it, or its end, means stop.
"""

import json
import os
import select
import signal
import sys
from contextlib import suppress
from pathlib import Path

from .family import Family
from .limits import Watch, disk_is_over, memory_was_over
from .machine import Machine
from .plan import Plan
from .start import start

_TICK_SECONDS = 0.02


def main(executor: int) -> None:
    if not (line := sys.stdin.buffer.readline()).endswith(b"\n"):
        return
    plan = Plan(*json.loads(line))
    try:
        machine = Machine(plan)
        status, limit, output = _supervise(plan, machine, executor)
        # Whoever passes these may be what the machine ran out for. The time may be its effect.
        lack = None if limit in ("workspace", "memory", "processes") else machine.lack(output)
        if lack and lack[0] == "memory" and memory_was_over(plan):
            limit, lack = "memory", None
    finally:
        remove(Path(plan.private))
    with suppress(BrokenPipeError):
        sys.stdout.buffer.write(json.dumps([status, limit, lack]).encode() + b"\n" + output)
        sys.stdout.buffer.flush()


def _supervise(plan: Plan, machine: Machine, executor: int) -> tuple[int | None, str | None, bytes]:
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    stops: list[int] = []
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for stop in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(stop, lambda number, _: stops.append(number))

    pipe, theirs = os.pipe()
    os.set_blocking(pipe, False)
    output = bytearray()
    limit = None
    watch = Watch(plan)
    family = Family(start(plan, theirs))
    try:
        while not limit and family.reap() and family.status is None:
            ready = select.select([0, pipe, signals], [], [], _TICK_SECONDS)[0]
            # A forked copy of the executor can hold our input open after the executor's death.
            if 0 in ready or stops or os.getppid() != executor:
                sys.exit(128 + signal.SIGTERM)
            if signals in ready:
                os.read(signals, 4096)
            limit = _drain(pipe, output, plan) or watch.passed(family)
            if machine.has_full_disk():
                break  # With its files in place, to tell whether it had passed its own limit.
    finally:
        family.kill()
    overflow = _drain(pipe, output, plan)
    limit = limit or overflow or ("workspace" if disk_is_over(plan) else None)
    return family.status, limit, bytes(output[: plan.output_bytes])


def _drain(pipe: int, output: bytearray, plan: Plan) -> str | None:
    with suppress(BlockingIOError):
        while len(output) <= plan.output_bytes:
            output += os.read(pipe, 1 << 16)  # Never at its end: we hold the other side too.
    return "output" if len(output) > plan.output_bytes else None


def remove(folder: Path) -> None:
    """Remove a folder that a command wrote in, however it locked or nested what is there."""
    import shutil

    try:
        shutil.rmtree(folder)
    except FileNotFoundError:
        pass
    except (OSError, RecursionError):
        import subprocess

        for tool in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*tool, folder], stderr=subprocess.DEVNULL, check=False)
