"""The operator's pod manifest, and what each pod adds to it."""

import copy
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from kubernetes.utils import parse_quantity

from massloop.adapters.sandbox.pod.inside import paths
from massloop.domain.documents import JsonObject
from massloop.domain.environment import DEFAULT_WORKDIR
from massloop.errors import InputError

KIT, ENTRYPOINT, PREPARE, TASK = "kit", "entrypoint", "prepare", "task"
"""The containers, in the order in which they run."""
LABEL, NETWORK_LABEL = "massloop.io/sandbox", "massloop.io/network"
START_BY = "massloop.io/start-by"
_RUNNER_MB = 160
_ROOT_MAY = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE"]
_ROOT_MAY += ["SETGID", "SETUID", "SYS_CHROOT"]
"""What package managers need."""


@dataclass(frozen=True)
class Order:
    """What one pod is to be."""

    image: str | None = None
    """None for the template's own."""
    workdir: str = DEFAULT_WORKDIR
    with_image_files: bool = False
    """Whether the workspace begins with what the image has in `workdir`."""
    tries_entrypoint: bool = False
    """Whether it fails to start if the image's ENTRYPOINT, which it leaves out, does anything."""
    as_root: bool = False
    """In place of the image's user, so that commands can be run as any."""
    memory_mb: int = 64
    cpus: float | None = None
    network: bool = False
    pull_seconds: float = 600


class Template:
    """A Pod with an init container `kit`, of massloop's image, and a container `task`.

    A task's own image runs as its own user, unless the pod's `securityContext` names one.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._manifest = yaml.safe_load(path.read_bytes())
            self.namespace = str(self._manifest["metadata"]["namespace"])
            self.name = str(self._manifest["metadata"]["name"])
            self.manifest("trial", Order(), {}, 0)
        except OSError as error:
            raise self.problem(f"cannot be read: {error.strerror}") from None
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
            raise self.problem(
                "must be the YAML of a Pod with metadata.name, metadata.namespace, one init "
                f"container named {KIT} and one container named {TASK}"
            ) from None

    @property
    def keeps_user(self) -> bool:
        return "runAsUser" not in (self._manifest["spec"].get("securityContext") or {})

    def problem(self, text: str) -> InputError:
        return InputError(f"the sandbox pod's template {self._path} {text}")

    def manifest(
        self, name: str, order: Order, variables: dict[str, str], wait_seconds: float
    ) -> JsonObject:
        pod = copy.deepcopy(self._manifest)
        metadata, spec = pod["metadata"], pod["spec"]
        (kit,), (task,) = spec["initContainers"], spec["containers"]
        if (kit["name"], task["name"]) != (KIT, TASK):
            raise KeyError
        metadata["name"] = name
        _add(metadata, "labels", {LABEL: self.name, NETWORK_LABEL: str(order.network).lower()})
        _add(metadata, "annotations", {START_BY: str(int(time.time() + wait_seconds))})
        if owner := os.environ.get("HOSTNAME"):
            _add(metadata, "annotations", {"massloop.io/owner": owner})
        spec |= {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "shareProcessNamespace": False,
            "terminationGracePeriodSeconds": 1,
        }
        if not order.network:  # A lookup then fails at once.
            spec |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
        spec["volumes"] = [*(spec.get("volumes") or ())]
        spec["volumes"] += [{"name": volume, "emptyDir": {}} for volume in ("kit", "files")]

        self._fit(task, order)
        task["terminationMessagePolicy"] = kit["terminationMessagePolicy"] = "FallbackToLogsOnError"
        kit["command"] = ["python", "-P", "-m", f"{paths.__package__}.kit", str(paths.KIT)]
        kit |= {"volumeMounts": [_mount("kit", paths.KIT)], "resources": task["resources"]}
        tools = _mount("kit", paths.KIT) | {"readOnly": True}
        step = {key: value for key, value in task.items() if key != "command"}
        step["volumeMounts"] = [tools, _mount("files", paths.VOLUME)]
        if order.tries_entrypoint:
            report = paths.python("pod.inside.entrypoint", "report()")
            spec["initContainers"].append(step | {"name": ENTRYPOINT, "args": report})
        call = f"prepare(*sys.argv[1:], tried={order.tries_entrypoint})"
        prepare = step | {
            "name": PREPARE,
            "command": paths.python("pod.inside.runner", call),
            "args": [order.workdir.replace("$", "$$")] if order.with_image_files else [],
        }
        spec["initContainers"].append(prepare)
        # Parts that `prepare` made, so that they are the task's user's, as git insists.
        parts = {"workspace": Path(order.workdir), **paths.PARTS}
        mounts = [_mount("files", place) | {"subPath": part} for part, place in parts.items()]
        own = [{"name": name, "value": value} for name, value in variables.items()]
        task |= {
            "command": paths.python("pod.inside.runner", "serve(sys.argv[1])"),
            "args": ["0.0.0.0"],
            "env": [*(task.get("env") or ()), *own],
            "ports": [{"name": "runner", "containerPort": paths.PORT}],
            "volumeMounts": [*(task.get("volumeMounts") or ()), tools, *mounts],
        }
        made: JsonObject = pod
        return made

    def _fit(self, task: Any, order: Order) -> None:
        """Its image, user and limits."""
        task["image"] = order.image or task["image"]
        if order.image and self.keeps_user:
            security = _add(task, "securityContext", {"runAsNonRoot": False})
            for key in ("runAsUser", "runAsGroup"):
                security.pop(key, None)
            if order.as_root:
                security |= {"runAsUser": 0, "runAsGroup": 0}
            security["capabilities"] = {"drop": ["ALL"], "add": _ROOT_MAY}
        resources = _add(task, "resources", {})
        limits, requests = _add(resources, "limits", {}), _add(resources, "requests", {})
        # Above the command's own, by the eighth in which its supervisor ends it.
        limits["memory"] = f"{(order.memory_mb + _RUNNER_MB) * 8 // 7}Mi"
        requests.setdefault("memory", limits["memory"])
        if order.cpus:
            asked = f"{max(round(order.cpus * 1000), 1)}m"
            limits["cpu"] = min(asked, limits.get("cpu", asked), key=parse_quantity)
        for name in requests.keys() & limits.keys():
            requests[name] = min(requests[name], limits[name], key=parse_quantity)


def _mount(volume: str, place: Path) -> dict[str, object]:
    return {"name": volume, "mountPath": str(place)}


def _add(parent: Any, key: str, entries: dict[str, object]) -> Any:
    parent[key] = (parent.get(key) or {}) | entries
    return parent[key]
