"""Small disks and cgroups of a test's own, where the machine allows them."""

import os
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def small_disk(folder, options="size=4m"):
    """A tmpfs at `folder`. It takes root, which CI has."""
    folder.mkdir(parents=True, exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", options, "massloop-test", folder]
    if subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("a tmpfs cannot be mounted here")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def resize(folder, size):
    subprocess.run(["mount", "-o", f"remount,size={size}", folder], check=True)


@contextmanager
def small_cgroup(controller, limits):
    """Gives a function that moves the process that calls it into a new group below ours.

    `limits` are by file, and those that this version of cgroups lacks are passed over.
    """
    ours = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    root = Path("/sys/fs/cgroup", controller if controller in ours else "")
    group = root / ours.get(controller, ours.get("", "")).lstrip("/") / uuid.uuid4().hex
    try:
        group.mkdir()
    except OSError:
        pytest.skip("a cgroup cannot be made here")
    try:
        if not (known := [name for name in limits if (group / name).exists()]):
            pytest.skip(f"a cgroup cannot limit {controller} here")
        for name in known:
            (group / name).write_text(str(limits[name]))
        yield lambda: (group / "cgroup.procs").write_text(str(os.getpid()))
    finally:
        group.rmdir()
