"""The trainer's calls to the Kubernetes API. Each one blocks."""

import threading

from massloop.adapters.cluster.api import Api, but_for
from massloop.adapters.cluster.objects import Object, Pods
from massloop.domain.documents import JsonObject

NEEDED = {
    ("batch", "jobs"): ("create", "get", "delete"),
    ("", "pods"): ("list", "watch"),
    ("", "events"): ("list",),
}


class Cluster(Api):
    def __init__(self, namespace: str) -> None:
        super().__init__(namespace, "the trainer", "training Jobs")
        self._jobs = f"/apis/batch/v1/namespaces/{namespace}/jobs"
        # A deletion must not overtake a creation whose caller has been cancelled.
        self._changing = threading.Lock()

    def try_out(self, manifest: JsonObject) -> None:
        self.request("POST", self._jobs, manifest, fieldValidation="Strict", dryRun="All")

    def create(self, manifest: JsonObject) -> None:
        """Unless it exists."""
        with self._changing, but_for(409):
            self.request("POST", self._jobs, manifest)

    def delete(self, name: str) -> None:
        """With its pods, if it exists."""
        with self._changing, but_for(404):
            self.request("DELETE", f"{self._jobs}/{name}", propagationPolicy="Background")

    def job(self, name: str) -> Object | None:
        with but_for(404):
            return Object.model_validate_json(self.request("GET", f"{self._jobs}/{name}"))
        return None

    def pods(self, job: Object) -> Pods:
        found = self.request("GET", f"{self.core}/pods", labelSelector=_owned_by(job))
        return Pods.model_validate_json(found)

    def await_change(self, job: Object, since: Pods, seconds: int) -> None:
        self.await_pods(since, seconds, labelSelector=_owned_by(job))


def _owned_by(job: Object) -> str:
    """By uid, since pods of an earlier Job of that name may still be ending."""
    return f"batch.kubernetes.io/controller-uid={job.metadata.uid}"
