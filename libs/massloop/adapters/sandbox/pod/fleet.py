"""Making, watching and removing the pods of one template."""

import asyncio
import functools
import logging
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, cast

from massloop.adapters.cluster.api import Api, RefusedError, but_for
from massloop.adapters.cluster.objects import Object, Pods
from massloop.adapters.sandbox.pod import diagnosis
from massloop.adapters.sandbox.pod.diagnosis import Delay
from massloop.adapters.sandbox.pod.template import LABEL, START_BY, Order, Template
from massloop.adapters.sandbox.waits import uninterrupted
from massloop.domain.documents import JsonObject, clip
from massloop.errors import FatalError, ImageError, InputError, MassloopError, OutageError

NEEDED = {("", "pods"): ("create", "get", "list", "delete"), ("", "events"): ("list",)}
SWEEP_SECONDS = 60.0
ENDING_SECONDS = 30.0
"""How long the status of a pod that has stopped answering may take to say why."""
_STARTING_SECONDS = diagnosis.SCHEDULE_SECONDS + 2 * diagnosis.PULL_FAILING_SECONDS

logger = logging.getLogger(__name__)


@functools.cache
def fleet_of(template: str) -> "Fleet":
    return Fleet(Template(Path(template)))


class Fleet:
    def __init__(self, template: Template) -> None:
        self.template = template
        self.api = Api(template.namespace, "this service", "sandbox pods")
        self._pods = f"{self.api.core}/pods"
        self._idle: set[str] = set()

    def check(self) -> None:
        """Blocks. Fails on whatever would keep every pod from being made."""
        if missing := self.api.missing_permissions(NEEDED):
            raise InputError(
                f"this service may not {', '.join(missing)} in the namespace "
                f"{self.api.namespace}; add that to its Role"
            )
        for order in (Order(), Order(image="example:1", tries_entrypoint=True)):
            manifest = self.template.manifest(self.new_name(), order, {}, 0)
            if (reason := self._refusal(manifest)) and "exceeded quota" not in reason:
                raise self.template.problem(f"is refused: {reason}")
        cast(JsonObject, manifest["spec"])["hostPID"] = True
        if not self._refusal(manifest):
            raise InputError(
                f"a pod in the namespace {self.api.namespace} could reach its node. Give the "
                "namespace the label pod-security.kubernetes.io/enforce=baseline"
            )

    def new_name(self) -> str:
        return f"{self.template.name}-{secrets.token_hex(6)}"

    async def start(self, name: str, order: Order, variables: dict[str, str]) -> str:
        """Gives its address once it runs. However this ends, the caller must `remove` it."""
        made, stages, began = False, dict[str, float](), time.monotonic()
        while True:
            pod = now = None
            if not made:
                seconds = _STARTING_SECONDS + order.pull_seconds
                manifest = self.template.manifest(name, order, variables, seconds)
                now = await uninterrupted(asyncio.to_thread(self._create, manifest, order))
                made = now is None
            if now is None:
                pod = await asyncio.to_thread(self._get, name)
                if pod and pod.status.phase == "Running" and pod.status.pod_ip:
                    return pod.status.pod_ip
                now = diagnosis.delay(pod, order)
            moment = time.monotonic()
            if moment - stages.setdefault(now.stage, moment) >= now.seconds:
                raise await asyncio.to_thread(self._explained, now, pod, moment - began)
            await asyncio.sleep(min(0.1 + (moment - began) / 20, 3))

    async def ending(self, name: str) -> Literal["memory", "workspace"] | MassloopError:
        deadline = time.monotonic() + ENDING_SECONDS
        while not (found := diagnosis.ending(await asyncio.to_thread(self._get, name))):
            if time.monotonic() > deadline:
                return OutageError(
                    f"the sandbox's pod {name} does not answer. Check its node, and that "
                    "NetworkPolicies let this service reach it"
                )
            await asyncio.sleep(0.25)
        return found

    def remove(self, name: str) -> None:
        """Blocks. If it cannot be deleted now, it stops by itself, and a sweep finds it."""
        try:
            with but_for(404):
                self.api.request("DELETE", f"{self._pods}/{name}")
        except MassloopError as error:
            logger.warning("while removing the pod %s: %s", name, error)

    async def keep_swept(self) -> None:
        while True:
            try:
                await asyncio.to_thread(self.sweep)
            except MassloopError as error:
                logger.warning("while looking for abandoned pods: %s", error)
            await asyncio.sleep(SWEEP_SECONDS)

    def sweep(self) -> None:
        """Remove the pods of any service that have ended, or that nobody still waits for.

        Each must have been so at the last sweep too, since its service may be asking why.
        """
        ours, stopped = f"{LABEL}={self.template.name}", "status.phase!=Running"
        listed = self.api.request("GET", self._pods, labelSelector=ours, fieldSelector=stopped)
        idle = {
            pod.metadata.name for pod in Pods.model_validate_json(listed).items if _is_idle(pod)
        }
        for name in idle & self._idle:
            self.remove(name)
        self._idle = idle

    def _refusal(self, manifest: JsonObject) -> str:
        try:
            self.api.request("POST", self._pods, manifest, fieldValidation="Strict", dryRun="All")
        except RefusedError as error:
            return error.reason
        return ""

    def _create(self, manifest: JsonObject, order: Order) -> Delay | None:
        try:
            with but_for(409):
                self.api.request("POST", self._pods, manifest)
        except RefusedError as error:
            if "exceeded quota" in error.reason:
                return diagnosis.unplaced(f"is over a quota: {error.reason}")
            if error.status in (401, 403) and "cannot create" in error.reason:
                # An API server that is starting refuses everyone, until it has read the roles.
                raise OutageError(str(error)) from None
            if order.image:
                raise ImageError(f"a pod of {order.image} is refused: {error.reason}") from None
            raise FatalError(f"the sandbox's pod is refused: {error.reason}") from None
        return None

    def _get(self, name: str) -> Object | None:
        try:
            with but_for(404):
                return Object.model_validate_json(self.api.request("GET", f"{self._pods}/{name}"))
        except RefusedError as error:
            raise OutageError(str(error)) from None
        return None

    def _explained(self, delay: Delay, pod: Object | None, waited: float) -> MassloopError:
        """With the kubelet's last warning, which says more than a status that it is backing off."""
        error = delay.error
        if pod and delay.stage in ("pull", "start"):
            with suppress(MassloopError):
                said = (
                    event.message for event in self.api.events(pod).items if event.type == "Warning"
                )
                if (words := max(said, key=len, default="")) and words not in str(error):
                    error = type(error)(f"{error}. {clip(words, 1_500)}")
        if isinstance(error, OutageError):
            error.seconds = waited
        return error


def _is_idle(pod: Object) -> bool:
    start_by = pod.metadata.annotations.get(START_BY, "")
    return pod.status.phase != "Pending" or not start_by.isdigit() or int(start_by) < time.time()
