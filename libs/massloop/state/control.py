"""How the controller starts, pauses, resumes and stops a run."""

from functools import partial

from google.protobuf.message import Message

from massloop.domain.settings import Settings
from massloop.domain.study import Study
from massloop.state import cycles
from massloop.state.decisions import OUTDATED
from massloop.state.events import Rejected, parsed
from massloop.state.run import Effect, Run, State
from massloop.state.tally import pack_generation
from massloop.v1 import events_pb2 as events
from massloop.v1.events_pb2 import Event

SWITCHES = frozenset(
    {"run_paused", "run_cancelled", "run_resumed", "run_stopped", "approval_awaited"}
)
_MENDABLE = (
    events.STOP_REASON_FAILURES,
    events.STOP_REASON_NO_DATA,
    events.STOP_REASON_NOTHING_USABLE,
)


def allowed_settings(state: State, event: Event, settings_json: str) -> Settings:
    """The settings of a run that starts, forks or resumes, if the mandate lets it."""
    settings = parsed(Settings, settings_json)
    if state.revocation or state.suspended:
        raise Rejected(f"the mandate is {'revoked' if state.revocation else 'suspended'}")
    if state.terms.expired_at(event.time_ms):
        raise Rejected("the mandate has expired; its principal can amend it")
    if excess := state.terms.forbids(settings):
        raise Rejected(f"the mandate does not allow its {excess}; its principal can amend it")
    return settings


def check_start(state: State, event: Event) -> tuple[Run, Effect]:
    started, time = event.run_started, event.time_ms
    settings = allowed_settings(state, event, started.settings_json)
    run = Run(state, event.run, started.goal, settings, time, time, first=state.sequence + 1)
    if started.goal == events.GOAL_STUDY:
        run.study = _allowed_study(state, started.study_json)
    return run, partial(cycles.begin, run)


def _allowed_study(state: State, study_json: str) -> Study:
    """A written mandate lets a study use only the weights that it has made, and no workflow."""
    study = parsed(Study, study_json)
    if study.subject and study.subject not in state.runs:
        raise Rejected("the run to measure has not started")
    made = {
        generation.weights.adapter
        for run in state.runs.values()
        for generation in run.generations
        if generation.outcome == "promoted"
    }
    for arm in () if state.terms.derived else study.arms:
        if arm.workflow or (arm.adapter and arm.adapter not in made):
            raise Rejected(f"the mandate does not cover the arm {arm.name!r}")
    return study


def check_switch(run: Run, event: Event, payload: Message) -> Effect:
    """An operator's request names the switch before it, so that none can be played again."""
    match payload:
        case events.RunPaused():
            if not run.active or event.cause != run.switched:
                raise Rejected("the run is not moving")
            return partial(_switch, run, paused=True)
        case events.RunCancelled():
            if run.completed or event.cause != run.switched:
                raise Rejected("the run is past that point")
            return partial(_cancel, run)
        case events.RunResumed():
            settings = allowed_settings(run.state, event, payload.settings_json)
            nothing_left = run.completed and settings.makes_at_most(run.cycles)
            if nothing_left or event.cause != run.switched:
                raise Rejected("the run is past that point")
            failed = run.stop is not None and run.stop.reason in _MENDABLE
            if problem := run.settings.cannot_become(settings, failed=failed):
                raise Rejected(problem)
            return partial(_resume, run, settings, event)
        case events.RunStopped():
            # Failures stop a run at once. Anything else lets the work in hand finish first.
            failed = payload.reason == events.STOP_REASON_FAILURES
            if not run.active or event.seen < run.switched:
                raise Rejected(OUTDATED)
            if not failed and (run.running or (event.format > 1 and event.seen < run.sequence)):
                raise Rejected(OUTDATED)
            if payload.reason == events.STOP_REASON_COMPLETED and _has_open_tasks(run):
                raise Rejected("the run is not complete")
            return partial(_switch, run, stop=payload)
    if not run.active or not run.waiting or run.running or event.seen < run.sequence:
        raise Rejected(OUTDATED)
    return partial(setattr, run, "awaits_approval", True)


def _has_open_tasks(run: Run) -> bool:
    return any(not g.outcome or (g.live and g.unfinished.total()) for g in run.generations)


def _switch(run: Run, paused: bool = False, stop: events.RunStopped | None = None) -> None:
    run.switched, run.paused, run.stop = run.sequence, paused, stop
    run.streaks.clear()
    run.fatal = ""
    if run.completed and not run.study:
        for generation in run.generations:
            pack_generation(generation)


def _cancel(run: Run) -> None:
    _switch(run)
    run.cancelled = True
    latest = run.generations[-1]
    latest.outcome = latest.outcome or "abandoned"
    cycles.drop(run, run.generations)


def _resume(run: Run, settings: Settings, event: Event) -> None:
    if event.format > 1:
        cycles.give_up_failed_cycle(run, run.stop)
    if run.stop and run.stop.reason == events.STOP_REASON_NO_DATA:
        run.barren = 0
    _switch(run)
    run.settings, run.forbidden, run.revised = settings, False, run.sequence
    run.awaits_approval, run.reserve_reached = False, 0
    cycles.keep_within_limit(run)
