"""The trainer's calls to the Kubernetes API. Each one blocks.

Bodies go as plain JSON. The client's own models would drop a template's misspelt field, which the
server refuses by name.
"""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import yaml
from kubernetes import client, config
from urllib3.exceptions import HTTPError

from massloop.domain.documents import JsonObject, clip
from massloop.errors import FatalError, InputError, OutageError
from massloop_trainer.cluster.objects import Events, Object, Pods

NEEDED = {
    ("batch", "jobs"): ("create", "get", "delete"),
    ("", "pods"): ("list", "watch"),
    ("", "events"): ("list",),
}
TIMEOUTS = (5, 20)


class RefusedError(FatalError):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"the Kubernetes API refused the trainer ({status}): {reason}")
        self.status, self.reason = status, reason


class Cluster:
    def __init__(self, namespace: str) -> None:
        """With KUBECONFIG, or else the pod's own service account. There is no default server."""
        settings = client.Configuration(retries=0)
        loaders: Any = config  # They have no types.
        try:
            if path := os.environ.get("KUBECONFIG"):
                loaders.load_kube_config(path, client_configuration=settings, persist_config=False)
            else:
                loaders.load_incluster_config(settings)
        except (config.ConfigException, OSError, TypeError, yaml.YAMLError) as error:
            # A parser's own words may quote a token.
            cause = (
                "it is not YAML" if isinstance(error, yaml.YAMLError) else str(error).rstrip(".")
            )
            raise InputError(
                f"training Jobs need a Kubernetes cluster: {cause}. Run the trainer in a pod "
                "that has its service account's token, or set KUBECONFIG."
            ) from None
        self.namespace, self._client = namespace, client.ApiClient(settings)
        self._jobs = f"/apis/batch/v1/namespaces/{namespace}/jobs"
        self._core = f"/api/v1/namespaces/{namespace}"
        # A deletion must not overtake a creation whose caller has been cancelled.
        self._changing = threading.Lock()

    def missing_permissions(self) -> list[str]:
        def allowed(**attributes: str) -> bool:
            asked: JsonObject = {"namespace": self.namespace, **attributes}
            path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
            review = self._request("POST", path, {"spec": {"resourceAttributes": asked}})
            return bool(json.loads(review)["status"]["allowed"])

        return [
            f"{verb} {resource}"
            for (group, resource), verbs in NEEDED.items()
            for verb in verbs
            if not allowed(group=group, resource=resource, verb=verb)
        ]

    def try_out(self, manifest: JsonObject) -> None:
        self._request("POST", self._jobs, manifest, fieldValidation="Strict", dryRun="All")

    def create(self, manifest: JsonObject) -> None:
        """Unless it exists."""
        with self._changing, _but_for(409):
            self._request("POST", self._jobs, manifest)

    def delete(self, name: str) -> None:
        """With its pods, if it exists."""
        with self._changing, _but_for(404):
            self._request("DELETE", f"{self._jobs}/{name}", propagationPolicy="Background")

    def job(self, name: str) -> Object | None:
        with _but_for(404):
            return Object.model_validate_json(self._request("GET", f"{self._jobs}/{name}"))
        return None

    def pods(self, job: Object) -> Pods:
        found = self._request("GET", f"{self._core}/pods", labelSelector=_owned_by(job))
        return Pods.model_validate_json(found)

    def events(self, about: Object) -> Events:
        selector = f"involvedObject.uid={about.metadata.uid}"
        found = self._request("GET", f"{self._core}/events", fieldSelector=selector)
        return Events.model_validate_json(found)

    def await_change(self, job: Object, since: Pods, seconds: int) -> None:
        """Watch a Job's pods. The caller looks again however this ends, so nothing is missed."""
        query = {"watch": "true", "timeoutSeconds": str(seconds), "labelSelector": _owned_by(job)}
        query["resourceVersion"] = since.metadata.resource_version
        with suppress(HTTPError, OSError):
            response = self._send("GET", f"{self._core}/pods", None, query)
            try:
                next(response.stream(), None)
            finally:
                response.close()
                response.release_conn()

    def _send(self, method: str, path: str, body: JsonObject | None, query: dict[str, str]) -> Any:
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        request = self._client.param_serialize(
            method, path, None, query, headers, body, auth_settings=["BearerToken"]
        )
        return self._client.call_api(*request, _request_timeout=TIMEOUTS).response

    def _request(
        self, method: str, path: str, body: JsonObject | None = None, **query: str
    ) -> bytes:
        host = self._client.configuration.host
        try:
            response = self._send(method, path, body, query)
            data: bytes = response.data
        except (HTTPError, OSError, client.ApiException) as error:
            cause = clip(str(getattr(error, "reason", None) or error), 300)
            raise OutageError(f"the Kubernetes API at {host} does not answer: {cause}") from None
        if response.status < 300:
            return data
        reason = data.decode(errors="replace")
        with suppress(ValueError, KeyError, TypeError):
            reason = json.loads(data)["message"]
        if response.status >= 500 or response.status == 429:
            raise OutageError(f"the Kubernetes API at {host} failed: {clip(reason, 300)}")
        raise RefusedError(response.status, clip(reason, 1_000))


def _owned_by(job: Object) -> str:
    """By uid, since pods of an earlier Job of that name may still be ending."""
    return f"batch.kubernetes.io/controller-uid={job.metadata.uid}"


@contextmanager
def _but_for(status: int) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        if error.status != status:
            raise
