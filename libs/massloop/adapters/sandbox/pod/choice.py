"""Whether commands run in pods here. Only then is the slow Kubernetes client imported."""

import asyncio
import os
import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from massloop.adapters.artifacts.memory import MemoryArtifacts
from massloop.adapters.sandbox.allowance import refuse_excess
from massloop.adapters.sandbox.pod.inside import paths
from massloop.adapters.sandbox.port import Command, Environment
from massloop.domain.environment import EnvironmentSpec
from massloop.domain.settings import SandboxSettings
from massloop.errors import FatalError, ImageError, InputError, OutageError

if TYPE_CHECKING:
    from massloop.adapters.sandbox.pod.fleet import Fleet

VARIABLE = "MASSLOOP_SANDBOX_POD"
TRIAL_SECONDS = 90


def configured_fleet() -> "Fleet | None":
    if not (template := os.environ.get(VARIABLE)):
        return None
    from massloop.adapters.sandbox.pod.fleet import fleet_of

    return fleet_of(template)


def uses_pods(settings: SandboxSettings) -> bool:
    """Where there are pods, a run cannot choose to be beside the service's keys unless allowed."""
    return settings.kind == "pod" or (settings.kind != "none" and bool(os.environ.get(VARIABLE)))


def pod_environment(settings: SandboxSettings) -> Environment:
    if not (fleet := configured_fleet()):
        raise FatalError(
            "sandbox.kind is pod, but these services make no pods. Take it out of the config, or "
            f"set the Helm chart's sandbox.pods.enabled, which gives them {VARIABLE}"
        )
    from massloop.adapters.sandbox.pod.environment import PodEnvironment

    return PodEnvironment(settings, fleet)


async def try_pods(settings: SandboxSettings, *, running: bool) -> list[str]:
    """Gives warnings, and raises for what would stop every command. `running` takes a pod."""
    refuse_excess(settings)
    environment = pod_environment(settings.model_copy(update={"network": False}))
    if not running:
        return []
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    # On the kit's Python, since the image may have no program that can connect.
    call = f"import socket; socket.create_connection({(host, port)!r}, 2); print('reached')"
    script = f"{shlex.join(paths.python('pod.inside.wire', call))} 2> /dev/null" if host else "true"
    with tempfile.TemporaryDirectory() as workspace:
        try:
            async with (
                asyncio.timeout(TRIAL_SECONDS),
                environment.open(EnvironmentSpec(), MemoryArtifacts()) as sandbox,
            ):
                ended = await sandbox.run(Command(script, Path(workspace), TRIAL_SECONDS))
        except TimeoutError:
            late = f"a sandbox pod had not started after {TRIAL_SECONDS} s"
            if settings.network is True:
                return [late]
            raise OutageError(
                f"{late}, so it is not known to be kept off the network. Try again once the "
                "cluster has a node for it"
            ) from None
        except ImageError as error:
            raise InputError(f"sandbox.image: {error}") from None
    if "reached" in ended.output and settings.network is not True:
        raise InputError(
            "the cluster does not enforce NetworkPolicies, so nothing would hold commands to "
            "sandbox.network. Use a network plugin that does, or set that to true, or turn off "
            "the chart's sandbox.pods"
        )
    return []
