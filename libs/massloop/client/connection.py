"""A connection to a controller."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, TypeVar

import grpc
import psutil
from pydantic import ValidationError

from massloop.adapters.artifacts.store import CHUNK_BYTES, ArtifactStore
from massloop.adapters.rpc.dialing import Dialer
from massloop.adapters.rpc.transport import error_from
from massloop.domain.settings import Settings
from massloop.domain.study import Study
from massloop.errors import FatalError, UpgradeError
from massloop.v1 import controller_pb2 as api
from massloop.v1.controller_pb2_grpc import ControllerServiceStub
from massloop.v1.events_pb2 import Goal
from massloop.v1.readiness_pb2 import CheckRunRequest, Needs, Readiness
from massloop.v1.readiness_pb2_grpc import PreflightServiceStub
from massloop.views.documents import MandateStatus, RunStatus, View

V = TypeVar("V", bound=View)


class Connection:
    def __init__(self, address: str, dialer: Dialer) -> None:
        self._address = address
        self._channel = dialer.to_controller(address)
        self.stub = ControllerServiceStub(self._channel)
        self.metadata = dialer.metadata
        self.artifacts: ArtifactStore = _RemoteArtifacts(self, sealed=False)
        self.sealed: ArtifactStore = _RemoteArtifacts(self, sealed=True)

    def close(self) -> None:
        self._channel.close()

    @contextmanager
    def calling(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise error_from(error, self._address) from None

    def service_keys(self) -> api.GetServiceKeysResponse:
        with self.calling():
            return self.stub.GetServiceKeys(api.GetServiceKeysRequest(), metadata=self.metadata)

    def readiness(self, needs: Needs) -> Readiness:
        stub, request = PreflightServiceStub(self._channel), CheckRunRequest(needs=needs)
        with self.calling():
            return stub.CheckRun(request, metadata=self.metadata).readiness

    def submit(self, record: bytes) -> list[str]:
        """Record a signed act. Returns what should have followed from it and did not."""
        with self.calling():
            reply = self.stub.SubmitAct(api.SubmitActRequest(record=record), metadata=self.metadata)
        return list(reply.warnings)

    def checkpoint(self, mandate: str, events: int = 0, subject: str = "") -> bytes:
        request = api.GetCheckpointRequest(mandate=mandate, events=events, subject=subject)
        with self.calling():
            return self.stub.GetCheckpoint(request, metadata=self.metadata).record

    def mandates(self) -> list[MandateStatus]:
        with self.calling():
            replies = self.stub.ListMandates(api.ListMandatesRequest(), metadata=self.metadata)
            return [self._read(MandateStatus, reply.mandate_json) for reply in replies]

    def start(
        self, mandate: str, goal: Goal.ValueType, settings: Settings, study: Study | None = None
    ) -> str:
        request = api.StartRunRequest(
            study_json=study.to_json() if study else "",
            mandate=mandate,
            goal=goal,
            settings_json=settings.to_json(),
            operator=_operator(),
        )
        with self.calling():
            return self.stub.StartRun(request, metadata=self.metadata).run

    def fork(self, run: str, at: int, settings: Settings) -> str:
        request = api.ForkRunRequest(
            run=run, at=at, settings_json=settings.to_json(), operator=_operator()
        )
        with self.calling():
            return self.stub.ForkRun(request, metadata=self.metadata).run

    def pause(self, run: str) -> None:
        request = api.PauseRunRequest(run=run, operator=_operator())
        with self.calling():
            self.stub.PauseRun(request, metadata=self.metadata, timeout=10)

    def cancel(self, run: str) -> None:
        request = api.CancelRunRequest(run=run, operator=_operator())
        with self.calling():
            self.stub.CancelRun(request, metadata=self.metadata)

    def resume(self, run: str, settings: Settings) -> None:
        request = api.ResumeRunRequest(
            run=run, settings_json=settings.to_json(), operator=_operator()
        )
        with self.calling():
            self.stub.ResumeRun(request, metadata=self.metadata)

    def watch(self, run: str) -> RunStatus:
        """A run's status. Raises if the controller cannot go on until a person acts."""
        return self._status(run, watching=True)

    def status(self, run: str) -> RunStatus:
        return self._status(run, watching=False)

    def _status(self, run: str, watching: bool) -> RunStatus:
        with self.calling():
            reply = self.stub.GetRun(api.GetRunRequest(run=run), metadata=self.metadata)
        if watching and reply.trouble_is_fatal:
            raise FatalError(reply.trouble)
        status = self._read(RunStatus, reply.status_json)
        return status.model_copy(update={"detail": reply.trouble or status.detail})

    def runs(self) -> list[RunStatus]:
        with self.calling():
            replies = self.stub.ListRuns(api.ListRunsRequest(), metadata=self.metadata)
            return [self._read(RunStatus, reply.status_json) for reply in replies]

    def _read(self, kind: type[V], text: str) -> V:
        try:
            return kind.model_validate_json(text)
        except ValidationError:
            raise UpgradeError(
                f"{self._address} runs a later release, and holds a run or a mandate that uses "
                "something new; upgrade massloop here"
            ) from None

    def records(self, mandate: str, follow: bool = False) -> Iterator[bytes]:
        request = api.ReadLogRequest(mandate=mandate, follow=follow)
        with self.calling():
            for reply in self.stub.ReadLog(request, metadata=self.metadata):
                yield reply.record


def _operator() -> str:
    """The controller puts a token's name in its place."""
    return psutil.Process().username()


@dataclass
class _RemoteArtifacts(ArtifactStore):
    connection: Connection
    sealed: bool

    def put_file(self, file: BinaryIO) -> str:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)

        def parts() -> Iterator[api.PutArtifactRequest]:
            yield api.PutArtifactRequest(sealed=self.sealed, size=size)
            for chunk in iter(partial(file.read, CHUNK_BYTES), b""):
                yield api.PutArtifactRequest(chunk=chunk)

        with self.connection.calling():
            return self.connection.stub.PutArtifact(
                parts(), metadata=self.connection.metadata
            ).digest

    def _read(self, digest: str) -> Iterator[bytes]:
        request = api.GetArtifactRequest(digest=digest)
        with self.connection.calling():
            for reply in self.connection.stub.GetArtifact(
                request, metadata=self.connection.metadata
            ):
                yield reply.chunk
