"""Where things are in a pod."""

from pathlib import Path

KIT = Path("/run/massloop/kit")
"""Read-only to the task's containers."""
VOLUME = Path("/run/massloop/volume")
"""While the pod is prepared. The task's container mounts its parts, each in its place."""
PRIVATE, TESTS, REWARDS = Path("/run/massloop/private"), Path("/tests"), Path("/logs/verifier")
PARTS = {"private": PRIVATE, "tests": TESTS, "rewards": REWARDS}
"""Beside `workspace`."""
PORT = 7430
IDENTITY, AUTHORITY = "MASSLOOP_POD_IDENTITY", "MASSLOOP_POD_AUTHORITY"
NO_ENTRYPOINT = (
    "a pod cannot run an ENTRYPOINT. If the task needs it, run the task with Docker or Podman; "
    "if not, end its Dockerfile with `ENTRYPOINT []`"
)


def python(module: str, call: str) -> list[str]:
    """Makes a call of one of our modules on the kit's Python, whatever the image's C library."""
    code = f"import sys; from massloop.adapters.sandbox.{module} import *; {call}"
    loader = [f"{KIT}/loader", "--library-path", f"{KIT}/lib"]
    return [*loader, f"{KIT}/bin/interpreter", "-I", "-S", "-X", "utf8", "-c", code]
