"""The environment that runs a task's own image, with Podman or Docker."""
