"""`Client`: each command of `massloop` as a method."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from massloop.audit.lineage import Lineage
from massloop.audit.statement import CheckedStatement, check_statement
from massloop.client.arguments import AnyPath, Overrides, listed, optional_path
from massloop.client.auditing import Auditing
from massloop.client.backups import Backups
from massloop.client.check import Checked, check, excess_over_terms, preflight, unasked
from massloop.client.clean import Cleaned, clean
from massloop.client.connection import Connection
from massloop.client.execution import Execution, execution_of
from massloop.client.export import export
from massloop.client.folders import filled, require_empty
from massloop.client.governing import Governing
from massloop.client.history import History, LoggedEvent
from massloop.client.lineage import lineage_of
from massloop.client.mandates import (
    Signer,
    find_mandate,
    granted_for,
    stored_tasks,
    task_differences,
)
from massloop.client.measuring import Measuring
from massloop.client.operating import Operating
from massloop.client.past import past_of
from massloop.client.provisioning import Provisioning
from massloop.client.quickstart import write_quickstart
from massloop.client.rebuild import Rebuilt, rebuild
from massloop.client.reporting import Reporting
from massloop.client.session import Watcher, explaining
from massloop.client.show import Shown, show
from massloop.core.events import public_key
from massloop.core.settings import Settings
from massloop.core.views import MandateStatus, RunStatus
from massloop.errors import InputError
from massloop.home import Home
from massloop.keys import read_public_keys
from massloop.project.config import load_project, load_single_task, override_settings
from massloop.project.sources import Project
from massloop.v1.events_pb2 import GOAL_EPISODE, GOAL_LOOP, GOAL_TRIAL, Goal


class Client(Backups, Measuring, Operating, Provisioning, Governing, Auditing, Reporting):
    """Works on a home, starting the services when it needs them, or talks to `server`.

    `home` and `server` default to MASSLOOP_HOME, else .massloop, and to MASSLOOP_SERVER. A run is
    named by its id, a unique prefix of it, or "last". Bad input raises InputError, and anything
    else that fails, MassloopError. A run that stops short is no error: see its `status`.
    """

    def __init__(self, home: AnyPath | None = None, server: str | None = None) -> None:
        super().__init__(Home.at(optional_path(home)), server or os.environ.get("MASSLOOP_SERVER"))

    def init(self, folder: AnyPath) -> Path:
        """Write the quick-start project, and return the path of its config."""
        with explaining(), filled(Path(folder)) as draft:
            write_quickstart(draft)
        return Path(folder) / "massloop.yaml"

    def check(
        self, config: AnyPath, overrides: Overrides = (), *, offline: bool = False
    ) -> Checked:
        """Validate a project and estimate its cost. Unless `offline`, try its models and checks."""
        with explaining():
            project = load_project(Path(config), listed(overrides))
            if offline:
                return check(project, None, unasked)
            if not self._server:
                return check(project, _try_sealed_checks, self._readiness)
            # A server runs nothing without a mandate, and only the principal can grant these terms.
            return check(project, None if project.terms else self._trial, self._readiness)

    def run(
        self,
        config: AnyPath,
        overrides: Overrides = (),
        *,
        mandate: str | None = None,
        parent: str | None = None,
        detach: bool = False,
        watch: Watcher | None = None,
    ) -> RunStatus:
        """Run the loop until it stops. KeyboardInterrupt pauses the run, and is raised again.

        It runs under `mandate`; else, with a mandate.yaml, under the latest granted for the
        project's name; else under one derived from the config, whose first weights are those of
        `parent`, RUN:GENERATION, if that is given.
        """
        self._may_detach(detach)
        project, granted = load_project(Path(config), listed(overrides)), None
        if mandate or project.terms:
            if parent:
                raise InputError(
                    "a granted mandate names its own parent; see mandate grant --parent"
                )
            with self._source() as source:
                granted = granted_for(source, project, mandate)
        preflight(project, self._readiness, looping=True)
        return self._start(project, GOAL_LOOP, granted, parent, detach, watch)

    def resume(
        self,
        run: str,
        overrides: Overrides = (),
        *,
        detach: bool = False,
        watch: Watcher | None = None,
    ) -> RunStatus:
        """Go on with a run. Overrides can change its budget, but nothing that results rest on."""
        self._may_detach(detach)
        status = self.status(run)
        settings = override_settings(status.settings, listed(overrides))
        if problem := status.settings.cannot_become(settings):
            raise InputError(problem)
        finished = status.status == "completed" and settings.makes_at_most(
            status.settings.generations
        )
        if finished or status.stop_reason in ("suspended", "revoked", "cancelled"):
            return status

        def begin(connection: Connection) -> str:
            self._follow_settings(connection, status, settings)
            connection.resume(status.run, settings)
            return status.run

        return self._drive(begin, detach, watch)

    def fork(
        self,
        run: str,
        overrides: Overrides = (),
        *,
        at: int,
        detach: bool = False,
        watch: Watcher | None = None,
    ) -> RunStatus:
        """Branch from a run as it stood after event `at`, under the same mandate, and go on."""
        self._may_detach(detach)
        status = self.status(run)
        settings = override_settings(status.settings, listed(overrides))
        if not set(settings.sandbox.readable) <= set(status.settings.sandbox.readable):
            raise InputError(
                "a fork cannot add to sandbox.readable, since only a project shows whether a "
                "folder holds its sealed checks; start a new run"
            )
        if not 1 <= at <= status.events:
            raise InputError(f"run {status.run} has events 1 to {status.events}, and no event {at}")

        def begin(connection: Connection) -> str:
            self._follow_settings(connection, status, settings)
            return connection.fork(status.run, at, settings)

        return self._drive(begin, detach, watch)

    def execute(
        self,
        task: AnyPath,
        overrides: Overrides = (),
        *,
        config: AnyPath | None = None,
        workflow: AnyPath | None = None,
        out: AnyPath | None = None,
        watch: Watcher | None = None,
    ) -> Execution:
        """One episode of a task folder, recorded as a run of its own. `out` gets its workspace."""
        project = load_single_task(
            Path(task), optional_path(config), optional_path(workflow), listed(overrides)
        )
        if out:
            require_empty(Path(out))
        if problem := excess_over_terms(project, looping=False):
            raise InputError(problem)
        preflight(project, self._readiness, looping=False)
        status = self._start(replace(project, terms=None), GOAL_EPISODE, watch=watch)
        with self._source() as source:
            return execution_of(source, status, optional_path(out))

    def runs(self) -> list[RunStatus]:
        """Every run, oldest first."""
        with self._source() as source:
            return [self._explained(status) for status in source.runs()]

    def status(self, run: str = "last") -> RunStatus:
        return self._explained(self._status(run))

    def events(self, run: str = "last", *, follow: bool = False) -> Iterator[LoggedEvent]:
        """A run's accepted events in order. With `follow`, until it stops or is paused."""
        with self._source() as source:
            yield from History(source, source.status(run)).events(follow)

    def show(self, id: str, *, run: str | None = None) -> Shown:
        """An episode, verdict, proposal or workflow, from the latest run that has it."""
        with self._source() as source:
            return show(source, [source.status(run)] if run else source.runs(), id)

    def replay(self, run: str = "last", *, until: int | None = None) -> RunStatus:
        """The state after `until` events, from the log alone."""
        with self._source() as source:
            return History(source, source.status(run)).replay(until)

    def export(self, run: str, *, generation: int, to: AnyPath) -> Path:
        """Write a generation's adapter, workflows, dataset and trajectories to a new folder."""

        def seal(mandate: str, events: int, subject: str) -> bytes:
            with self._services() as connection:
                return connection.checkpoint(mandate, events, subject)

        with self._source() as source:
            export(source, run, generation, Path(to), seal)
        return Path(to)

    def audit_statement(
        self, folder: AnyPath, *, trust: AnyPath | Sequence[AnyPath]
    ) -> CheckedStatement:
        """Check an export offline, against principals' public keys."""
        files = [trust] if isinstance(trust, str | os.PathLike) else trust
        with explaining():
            keys = [key for file in files for key in read_public_keys(Path(file))]
            return check_statement(Path(folder), keys)

    def lineage(self, run: str, *, generation: int) -> Lineage:
        """The chain from a mandate's grant to a generation, and its present status."""
        with self._source() as source:
            return lineage_of(source, past_of(source, run), generation)

    def rebuild(self, run: str, *, generation: int) -> Rebuilt:
        """Derive a generation's ranking, dataset and adapter again, and compare with the record."""
        local = not self._server and self._home.has_log
        with self._source() as source, self._home.in_use() if local else nullcontext():
            return rebuild(source, run, generation)

    def clean(self, *, derived: bool = False, dry_run: bool = False) -> Cleaned:
        """Remove what the record does not need. `derived` adds what `rebuild` can make again."""
        if self._server:
            raise InputError("clean works on a home: stop its server, and name it with --home")
        with explaining():
            return clean(self._home, derived, dry_run)

    def _start(
        self,
        project: Project,
        goal: Goal.ValueType,
        granted: MandateStatus | None = None,
        parent: str | None = None,
        detach: bool = False,
        watch: Watcher | None = None,
    ) -> RunStatus:
        def begin(connection: Connection) -> str:
            if granted is None:
                signer = Signer(connection, self._home.key("principal"))
                mandate: MandateStatus = signer.grant(project, parent)
            elif changed := task_differences(
                granted.terms.tasks, tuple(stored_tasks(connection, project))
            ):
                raise InputError(
                    f"the tasks are not those that mandate {granted.mandate[:12]} grants: "
                    f"{', '.join(changed[:5])}. Its principal can amend it: massloop mandate amend"
                )
            else:
                mandate = granted
            return connection.start(mandate.mandate, goal, project.settings)

        return self._drive(begin, detach, watch)

    def _trial(self, project: Project) -> list[LoggedEvent]:
        """The events of a run that only tries the sealed checks."""
        return list(self.events(self._start(project, GOAL_TRIAL).run))

    def _follow_settings(self, connection: Connection, run: RunStatus, settings: Settings) -> None:
        """A derived mandate is amended, on record, by the key that derived it."""
        mandate = find_mandate(connection, run.mandate)
        endless = settings.generations is None and mandate.terms.limits.generations
        narrow = endless or mandate.terms.forbids(settings) not in ("", "model")
        moved = dict(connection.service_keys().keys) != mandate.terms.services
        if mandate.terms.derived and (narrow or moved):
            key = self._home.key("principal")
            if public_key(key) == mandate.terms.principal:
                if moved:
                    mandate = Signer(connection, key).hand_over(mandate)
                if narrow:
                    Signer(connection, key).widen(mandate, settings)


def _try_sealed_checks(project: Project) -> list[LoggedEvent]:
    """In a home that is thrown away."""
    with tempfile.TemporaryDirectory() as folder:
        client = Client(folder)
        client._home, client._server = Home(Path(folder)), None
        return client._trial(project)
