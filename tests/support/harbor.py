"""Harbor's own ATIF validator, in the Python that MASSLOOP_TEST_HARBOR_PYTHON names."""

import os
import subprocess


class InvalidTrajectoryError(AssertionError):
    """Harbor's validator refused a file."""


def validate(path):
    """Raise unless Harbor accepts the ATIF file at `path`."""
    python = os.environ.get("MASSLOOP_TEST_HARBOR_PYTHON")
    if not python:
        raise RuntimeError("set MASSLOOP_TEST_HARBOR_PYTHON to a Python that has harbor installed")
    done = subprocess.run(
        [python, "-I", "-m", "harbor.utils.trajectory_validator", str(path)],
        env={**os.environ, "HARBOR_TELEMETRY": "0"},
        capture_output=True,
        text=True,
    )
    if "Trajectory validation failed" in done.stderr:
        raise InvalidTrajectoryError(done.stderr)
    if done.returncode or "Trajectory is valid" not in done.stdout:
        raise RuntimeError(f"Harbor's validator did not run: {done.stderr}")
