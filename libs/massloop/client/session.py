"""Where a client's calls go: to a server, or to a home and the services started on it."""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from massloop.adapters.home import Home
from massloop.adapters.models.site_server import LOOK_SECONDS, STARTING, not_started
from massloop.adapters.rpc.dialing import Dialer
from massloop.adapters.rpc.readiness import readiness
from massloop.adapters.tools.pool import Installed, describe_here
from massloop.client.connection import Connection
from massloop.client.show import with_sample
from massloop.client.source import PATIENCE_SECONDS, LocalSource, Source
from massloop.domain.tools import OwnTool, ToolSettings
from massloop.errors import InputError, MassloopError, OutageError, explaining
from massloop.governance.mandate import SERVICES
from massloop.project.tools import installed_tools
from massloop.v1.readiness_pb2 import Needs, Readiness
from massloop.views.documents import RunStatus
from massloop_host.embedded import embedded_services

Watcher = Callable[[RunStatus], None]
"""Called with a run's status as it moves."""

_WATCH_SECONDS, _LONGEST_WATCH_SECONDS = 0.25, 5
_TASKS_A_SECOND = 2_000

logger = logging.getLogger(__name__)


class Session:
    def __init__(self, home: Home, server: str | None) -> None:
        self._home = home
        self._server = server

    @contextmanager
    def _services(self) -> Iterator[Connection]:
        """For what must be recorded or signed."""
        with explaining():
            if self._server:
                with closing(Connection(self._server, Dialer.of_operator(self._home))) as remote:
                    yield remote
            else:
                with embedded_services(self._home) as at, closing(Connection(*at)) as embedded:
                    yield embedded

    @contextmanager
    def _source(self) -> Iterator[Source]:
        """For reading, which on a home needs no service."""
        if self._server:
            with self._services() as connection:
                yield connection
        else:
            with explaining():
                yield LocalSource(self._home)

    def _readiness(self, needs: Needs) -> Readiness:
        """From the machines that would do the work."""
        if not self._server:
            from massloop_host.dry_run import dry_run  # The services are slow to import.

            return asyncio.run(readiness(needs, SERVICES, dry_run))
        with self._services() as connection:
            began, found = time.monotonic(), connection.readiness(needs)
            if found.start_seconds:
                logger.warning("Waiting, since %s.", STARTING)
            while found.start_seconds:
                if (waited := time.monotonic() - began) >= found.start_seconds:
                    raise not_started(waited)
                time.sleep(LOOK_SECONDS)
                found = connection.readiness(needs)
            return found

    def _describe_tools(self, entries: Sequence[ToolSettings]) -> Sequence[Sequence[OwnTool]]:
        """From the machines that would run them."""
        if not self._server:
            return describe_here(entries)
        found = self._readiness(Needs(tools_json=[entry.to_json() for entry in entries]))
        if not found.tools_json:
            raise OutageError("no executor answers, and only one can say what the tools offer")
        return [[*map(OwnTool.model_validate, json.loads(each))] for each in found.tools_json]

    def _installed_tools(self) -> Installed:
        """For a stored run's tools. In a shared log, somebody else may have written them."""
        return installed_tools(shared=bool(self._server or self._home.log))

    def _may_detach(self, detach: bool) -> None:
        if detach and not self._server:
            raise InputError("--detach needs --server; start one with massloop serve all")

    def _drive(
        self, begin: Callable[[Connection], str], detach: bool, watch: Watcher | None
    ) -> RunStatus:
        with self._services() as connection:
            run = begin(connection)
            try:
                if not detach:
                    self._follow(connection, run, watch or (lambda _: None))
            except KeyboardInterrupt:
                with contextlib.suppress(MassloopError):
                    connection.pause(run)
                raise
        # Asked afresh: embedded services record what they had in hand as they shut down.
        with self._source() as source:
            return with_sample(source, source.status(run))

    def _follow(self, connection: Connection, run: str, watch: Watcher) -> None:
        status, heard = None, time.monotonic()
        while status is None or status.status == "running":
            time.sleep(_pause_after(status) if status else 0)
            try:
                status, heard = connection.watch(run), time.monotonic()
            except OutageError as error:
                if not self._server:
                    raise
                if status is None or time.monotonic() > heard + PATIENCE_SECONDS:
                    error.add_note(f"Run {run} goes on whenever the server is up.")
                    raise
                status = status.model_copy(update={"detail": str(error)})
            watch(status)


def _pause_after(status: RunStatus) -> float:
    """To give a status, the controller goes through each task of the generations still in use."""
    tasks = sum(
        generation.tasks + sum(split.tasks for split in generation.measurements.values())
        for generation in status.generations[-2:]
    )
    return min(max(tasks / _TASKS_A_SECOND, _WATCH_SECONDS), _LONGEST_WATCH_SECONDS)
