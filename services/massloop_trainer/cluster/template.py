"""The operator's Job manifest, and what the trainer adds to it."""

import copy
import re
from pathlib import Path
from typing import Any

import yaml

from massloop.adapters.gpus.allocation import CONTAINER, GPUS, NODES, allocation_of, trainer_of
from massloop.domain.documents import JsonObject
from massloop.errors import InputError
from massloop_trainer.pod import ADDRESS, TERMINATED

LABEL = "massloop.io/training"
COMMAND = ["python", "-P", "-m", "massloop_trainer.pod"]
KEPT_SECONDS = 3_600
_NAME = r"[a-z0-9]([-a-z0-9]{0,%d}[a-z0-9])?"
_NOT_FOR_A_JOB = re.compile("MASSLOOP_(KEYS|LOG$|KAFKA_|SEALED)")


class Template:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._manifest = yaml.safe_load(path.read_bytes())
        except OSError as error:
            raise self.problem(f"cannot be read: {error.strerror}") from None
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            raise self.problem(
                f"is not YAML{f', at line {mark.line + 1}' if mark else ''}"
            ) from None
        try:
            self._check()
            self.given = allocation_of(self._manifest)
            self.manifest("0" * 16, "", "")
        except (AttributeError, KeyError, TypeError, StopIteration):
            raise self.problem(
                f"must be a batch/v1 Job with metadata.name, metadata.namespace and a container "
                f"named {CONTAINER}"
            ) from None

    @property
    def namespace(self) -> str:
        return str(self._manifest["metadata"]["namespace"])

    def name(self, key: str) -> str:
        return f"{self._manifest['metadata']['name']}-{key}"

    def problem(self, text: str) -> InputError:
        return InputError(f"the training Job's template {self._path} {text}")

    def manifest(self, key: str, run: str, work: str) -> JsonObject:
        job, name = copy.deepcopy(self._manifest), self.name(key)
        spec = job["spec"]
        job["metadata"]["name"] = name
        _add(job["metadata"], "annotations", {"massloop.io/run": run, "massloop.io/work": work})
        for metadata in (job["metadata"], _add(spec["template"], "metadata", {})):
            _add(metadata, "labels", {LABEL: name})
        spec.setdefault("ttlSecondsAfterFinished", KEPT_SECONDS)
        # A pod that was evicted or deleted is replaced. Any other failure is for the trainer.
        ended = {"containerName": CONTAINER, "operator": "In", "values": [int(TERMINATED)]}
        rules: list[dict[str, object]] = [
            {"onPodConditions": [{"type": "DisruptionTarget"}]},
            {"onExitCodes": ended},
        ]
        nodes, container = self.given.nodes, trainer_of(job)
        variables: list[JsonObject] = []
        if self.given.gpus:
            variables.append({"name": GPUS, "value": str(self.given.gpus)})
        if nodes == 1:
            spec["podFailurePolicy"] = {"rules": [{"action": "Ignore", **rule} for rule in rules]}
        else:  # One pod cannot be replaced, since the others cannot go on without it.
            spec["completionMode"] = "Indexed"
            address: JsonObject = {"fieldRef": {"fieldPath": "status.podIP"}}
            variables.append({"name": NODES, "value": str(nodes)})
            variables.append({"name": ADDRESS, "valueFrom": address})
        container["env"] = [*(container.get("env") or ()), *variables]
        spec |= {"backoffLimit": 0, "parallelism": nodes, "completions": nodes}
        spec["template"]["spec"]["restartPolicy"] = "Never"
        container.setdefault("command", COMMAND)
        container |= {"args": [name], "terminationMessagePolicy": "FallbackToLogsOnError"}
        made: JsonObject = job
        return made

    def _check(self) -> None:
        manifest = self._manifest
        if (manifest["apiVersion"], manifest["kind"]) != ("batch/v1", "Job"):
            raise KeyError
        for field, most in (("name", 46), ("namespace", 63)):
            if not re.fullmatch(_NAME % (most - 2), manifest["metadata"][field]):
                raise self.problem(
                    f"needs a metadata.{field} of at most {most} small letters, digits and dashes"
                )
        for variable in trainer_of(manifest).get("env") or ():
            if _NOT_FOR_A_JOB.match(variable["name"]):
                raise self.problem(
                    f"sets {variable['name']}; take it out: a Job needs only the artifact store"
                )


def _add(parent: Any, key: str, entries: dict[str, str]) -> Any:
    parent[key] = (parent.get(key) or {}) | entries
    return parent[key]
