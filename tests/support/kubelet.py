"""Stands in for the kubelet: each scheduled pod's own command and config run as processes.

with control_plane() as plane, kubelet(plane, shared=[model_folder]) as node:
    ...

A container is this machine's programs and Python under bubblewrap, with the pod's user, volumes and
read-only root. It has no user namespaces, as under the default seccomp profile. Pods share the
host's loopback, each at its own address, so `0.0.0.0` in a command or a variable is replaced with
that address. Nothing else is rewritten. Resource limits and NetworkPolicies are not enforced.
A container of an image named `localhost/…` runs in Podman instead, under its limit of memory.
"""

import json
import tempfile
import threading
import time
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path

from tests.support.pod import Pod
from tests.support.pod_network import Network


@contextmanager
def kubelet(plane, *, namespace=None, images=None, unpullable=(), shared=(), environment=None):
    """Yields a `Kubelet` for the pods of one namespace, or of all.

    `images` maps an image's name, without its tag, to a function from the container's command and
    variables to the command that runs. It supplies an entry point, or stands in for a program that
    is not here. `unpullable` names images that cannot be pulled. Every container can read the
    folders in `shared`, and has `environment` as if its image had set it.
    """
    with tempfile.TemporaryDirectory(prefix="massloop-kubelet-") as folder:
        node = Kubelet(plane, Path(folder), namespace, images, unpullable, shared, environment)
        try:
            node.start()
            yield node
        finally:
            node.stop()
        if node.faults:
            raise ExceptionGroup("the kubelet's stand-in failed", node.faults)


class Kubelet:
    def __init__(self, plane, folder, namespace, images, unpullable, shared, environment):
        self.plane, self.folder = plane, folder
        self.images, self.unpullable = dict(images or {}), set(unpullable)
        self.shared, self.environment = list(shared), dict(environment or {})
        self.network = Network(folder)
        self.pods = {}
        self.faults = []
        self.stopped = threading.Event()
        self._scope = f"/api/v1/namespaces/{namespace}" if namespace else "/api/v1"
        self._lock = threading.Lock()

    def pod(self, name):
        """The latest pod of that name, even if it has been deleted."""
        return next(pod for pod in reversed(list(self.pods.values())) if pod.name == name)

    def logs(self, name=None):
        """What a pod's containers wrote, or the end of what every pod's did."""
        if name:
            return self.pod(name).logs()
        return "".join(f"\n== {p.name}\n{p.logs()[-3000:]}" for p in list(self.pods.values()))

    def outside(self, command):
        """A command for a machine outside the cluster, where no name resolves."""
        files = (self.network.folder / name for name in ("resolv.conf", "nsswitch.conf"))
        mounts = [word for file in files for word in ("--ro-bind", str(file), f"/etc/{file.name}")]
        options = "--die-with-parent", "--unshare-pid", "--dev-bind", "/", "/", "--proc", "/proc"
        return ["bwrap", *options, *mounts, "--", *command]

    def evict(self, name):
        """As when the node runs short: SIGTERM, and then the pod has Failed as Evicted."""
        self.pod(name).evicted = True

    def kill(self, name, reason="Error"):
        """SIGKILL for the pod's containers. Give `OOMKilled` for the kernel's."""
        self.pod(name).kill(reason)

    def start(self):
        for kind, handle in (
            ("services", self.network.on_service),
            ("persistentvolumeclaims", self._on_claim),
            ("pods", self._on_pod),
        ):
            threading.Thread(target=self._watch, args=(kind, handle), daemon=True).start()

    def stop(self):
        with self._lock:
            self.stopped.set()
        for pod in self.pods.values():
            pod.thread.join()
        self.network.close()

    def _watch(self, kind, handle):
        while not self.stopped.is_set():
            try:
                with self.plane.open("GET", f"{self._scope}/{kind}?watch=1", timeout=600) as lines:
                    for event in map(json.loads, lines):
                        with self._lock:
                            if self.stopped.is_set() or event["type"] == "ERROR":
                                break
                            handle(event["object"], event["type"] == "DELETED")
            except (OSError, HTTPException, ValueError):
                time.sleep(0.25)

    def _on_pod(self, manifest, gone):
        uid = manifest["metadata"]["uid"]
        if pod := self.pods.get(uid):
            pod.manifest, pod.gone = manifest, gone
        elif manifest["spec"].get("nodeName") and not gone:
            self.pods[uid] = Pod(self, manifest)
            self.pods[uid].thread.start()

    def _on_claim(self, claim, gone):
        """Provisions a volume, so that the scheduler places the claim's pods."""
        metadata, spec = claim["metadata"], claim["spec"]
        folder = self.folder / f"claim-{metadata['namespace']}-{metadata['name']}"
        if gone or folder.exists():
            return
        folder.mkdir()
        volume = {
            "capacity": spec["resources"]["requests"],
            "accessModes": spec["accessModes"],
            "storageClassName": spec.get("storageClassName", ""),
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "hostPath": {"path": str(folder)},
        }
        body = {"metadata": {"name": metadata["uid"]}, "spec": volume}
        self.plane.request("POST", "/api/v1/persistentvolumes", body)
