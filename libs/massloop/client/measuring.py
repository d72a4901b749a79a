"""The client's methods that measure from outside the loop."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from massloop.analysis.costs import Spending, spent_on
from massloop.analysis.observations import observe
from massloop.client import arms
from massloop.client.arguments import AnyPath, Overrides, listed
from massloop.client.check import excess_over_terms, preflight
from massloop.client.connection import Connection
from massloop.client.history import History
from massloop.client.mandates import find_mandate
from massloop.client.seen_rows import refuse_seen_rows
from massloop.client.session import Session, Watcher
from massloop.client.signing import Signer
from massloop.client.source import Source, run_named
from massloop.domain.study import Arm, Study
from massloop.errors import InputError, StoppedError
from massloop.project.config import load_project, override_settings
from massloop.state.run import Run
from massloop.v1.events_pb2 import GOAL_STUDY, Event
from massloop.views.documents import RunStatus, RunWarning

if TYPE_CHECKING:
    from massloop.analysis.comparison import Comparison
    from massloop.analysis.measurement import Measured


class Measuring(Session):
    def compare(
        self,
        config: AnyPath,
        overrides: Overrides = (),
        *,
        a: AnyPath,
        b: AnyPath,
        repeats: int = 3,
        watch: Watcher | None = None,
    ) -> "Comparison":
        """Is B better than A on the test tasks, at an equal budget?

        An arm is "single", "bare", a workflow file or "RUN:GENERATION".
        """
        _check_repeats(repeats)
        project = load_project(Path(config), listed(overrides), self._describe_tools)
        tests = tuple(task for task in project.tasks if task.split == "test")
        if not tests:
            raise InputError("no task has the split test, so there is nothing to compare on")
        if problem := excess_over_terms(project, looping=False):
            raise InputError(problem)
        with self._source() as source:
            named = [arms.arm_named(source, str(name), project.settings) for name in (a, b)]
            for run in {arm.run for arm, _ in named if arm.run}:
                refuse_seen_rows(source, run, replace(project, tasks=tests))
        workflows = [workflow for _, workflow in named]
        project = replace(project, tasks=tests, terms=None)
        as_tried = tuple(replace(tests[0], workflow=workflow) for workflow in workflows)
        preflight(replace(project, tasks=tests + as_tried), self._readiness, looping=False)
        unscored = any(not (t.is_measured or t.contract) for t in tests)
        judged = project.settings.compare.score == "judge" or unscored
        study = Study(arms=tuple(arm for arm, _ in named), repeats=repeats, judged=judged)

        def begin(connection: Connection) -> str:
            arms.store(connection, workflows)
            mandate = Signer(connection, self._home.key("principal")).grant(project)
            return connection.start(mandate.mandate, GOAL_STUDY, project.settings, study)

        return self.comparison(self._drive(begin, False, watch).run)

    def comparison(self, run: str) -> "Comparison":
        """`massloop compare --run`: the result of a comparison that has been made, from the log."""
        from massloop.analysis.comparison import comparison_of

        with self._source() as source:
            status = run_named(source, run, "comparison")
            replayed, study = _finished(source, status, "comparison")
            spent = [_spent(source, arm) if arm.run else Spending() for arm in study.arms]
            seen = observe(replayed, source.artifacts)
            warnings = _warnings(source, status, study)
        limits = replayed.settings.compare
        found = comparison_of(replayed.id, study, limits, seen, spent)
        return found.model_copy(update={"usage": status.usage, "warnings": warnings})

    def measure(
        self,
        run: str = "last",
        overrides: Overrides = (),
        *,
        repeats: int = 1,
        watch: Watcher | None = None,
    ) -> "Measured":
        """Measure a run's generations on its test tasks. Given a measurement, read it again."""
        from massloop.analysis.cycles import cycle_statistics
        from massloop.analysis.measurement import Measured, generations_measured

        _check_repeats(repeats)
        with self._source() as source:
            status = run_named(source, run, "loop")
        if status.goal == "loop":
            status = self._study(status, overrides, repeats, watch)
        elif status.goal != "measurement":
            raise InputError(
                f"run {status.run} made no generations; massloop status lists the runs"
            )
        elif listed(overrides) or repeats != 1:
            raise InputError(
                f"run {status.run} is a measurement, and keeps its settings. For others, name the "
                "run that it measured"
            )
        with self._source() as source:
            replayed, study = _finished(source, status, "measurement")
            seen = observe(replayed, source.artifacts)
            return Measured(
                run=replayed.id,
                subject=study.subject,
                tasks=len(seen),
                repeats=study.repeats,
                panel=[model.name for model in replayed.settings.measure.panel],
                generations=generations_measured(study, seen),
                loop=cycle_statistics(_events(source, study.subject), source.artifacts),
                usage=status.usage,
                warnings=_warnings(source, status, study),
            )

    def _study(
        self, subject: RunStatus, overrides: Overrides, repeats: int, watch: Watcher | None
    ) -> RunStatus:
        settings = override_settings(subject.settings, listed(overrides))
        unmeasured = settings.model_copy(update={"measure": subject.settings.measure})
        if subject.settings.cannot_become(unmeasured):
            raise InputError("measure can change only `measure` keys, and those that a resume can")
        with self._source() as source:
            tasks = find_mandate(source, subject.mandate).terms.tasks
        tests = [task for task in tasks if task.split == "test"]
        study = Study(
            subject=subject.run,
            arms=arms.generations_of(subject, tests),
            repeats=repeats,
            judged=bool(settings.measure.panel),
        )

        def begin(connection: Connection) -> str:
            if not tests:
                raise InputError(f"run {subject.run} has no test tasks; its principal can add some")
            return connection.start(subject.mandate, GOAL_STUDY, settings, study)

        return self._drive(begin, False, watch)


def _warnings(source: Source, status: RunStatus, study: Study) -> list[RunWarning]:
    makers = dict.fromkeys(arm.run for arm in study.arms if arm.run)
    return status.warnings + [
        RunWarning(code=warning.code, message=f"in run {run}, {warning.message}")
        for run in makers
        for warning in source.status(run).warnings
    ]


def _spent(source: Source, arm: Arm) -> Spending:
    status = source.status(arm.run)
    tasks = find_mandate(source, status.mandate).terms.tasks
    holdout = {*status.held_out, *(task.id for task in tasks if task.split == "holdout")}
    return spent_on(_events(source, arm.run), arm.generation, holdout)


def _events(source: Source, run: str) -> Iterator[Event]:
    return History(source, source.status(run)).accepted()


def _check_repeats(repeats: int) -> None:
    if not 1 <= repeats <= 100:
        raise InputError(f"repeats must be from 1 to 100, not {repeats}")


def _finished(source: Source, status: RunStatus, goal: str) -> tuple[Run, Study]:
    if status.goal != goal:
        raise InputError(f"run {status.run} is not a {goal}; massloop status lists the runs")
    history = History(source, status)
    for _ in history.accepted():
        pass
    run = history.state.runs[status.run]
    if not run.completed and status.status in ("revoked", "cancelled"):
        raise StoppedError(f"the {goal} has no result: {status.detail}", waiting=False)
    if not run.completed:
        again = "measure" if goal == "measurement" else "compare --run"
        raise StoppedError(
            f"the {goal} has not ended: {status.detail or status.status}. Once it has, see its "
            f"result with: massloop {again} {status.run}",
            waiting=status.status in ("waiting", "paused"),
        )
    assert run.study is not None
    return run, run.study
