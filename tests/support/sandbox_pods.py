"""The chart's sandbox pods on the test cluster, made with the executor's own rights."""

import json
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from massloop.adapters.sandbox.pod.choice import VARIABLE
from tests.support.control_plane import ControlPlane, wait_until
from tests.support.kubelet import Kubelet, kubelet
from tests.support.release import Release

KINDS = ("Namespace", "ServiceAccount", "Role", "RoleBinding", "ValidatingAdmissionPolicy")


@dataclass
class Site:
    plane: ControlPlane
    node: Kubelet
    namespace: str
    release: Release

    def pods(self):
        """Those that are not on their way out."""
        found = self.plane.pods(self.namespace)
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]


@contextmanager
def sandbox_pods(plane, folder, values=None):
    """While it lasts, this process and its children run commands in pods."""
    home = plane.namespace()
    release = Release("production", {"sandbox": {"pods": values or {}}}, namespace=home)
    objects = [one for one in release.objects if one["kind"].startswith(KINDS)]
    document = {"apiVersion": "v1", "kind": "List", "items": objects}
    plane.kubectl("apply", "-f", "-", input=json.dumps(document))
    (namespace,) = (one["metadata"]["name"] for one in release.all("Namespace").values())
    template = folder / f"{home}.yaml"
    template.write_text(release.all("ConfigMap")["sandbox"]["data"]["pod.yaml"])
    kubeconfig = plane.kubeconfig_for(home, "massloop-executor")
    account = f"/api/v1/namespaces/{namespace}/serviceaccounts/massloop-sandbox"
    wait_until(lambda: plane.request("GET", account), "the pods' account")
    with kubelet(plane, namespace=namespace) as node, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(kubeconfig))
        patch.setenv(VARIABLE, str(template))
        yield Site(plane, node, namespace, release)
