"""What the controller records. Each check gives the change to make, or raises SetAside."""

from functools import partial

from google.protobuf.message import Message

from massloop.domain.settings import Settings
from massloop.method import planning
from massloop.method.search.registry import lacking
from massloop.method.search.rounds import close_round
from massloop.method.task_cycle import TaskCycle
from massloop.state import acts, attempts
from massloop.state.decide import stop_due
from massloop.state.events import LaterRelease, SetAside, parsed, payload_of
from massloop.state.run import Effect, Run, State
from massloop.state.tally import put_away
from massloop.state.task_state import SHARED, Change
from massloop.v1 import events_pb2 as events
from massloop.v1 import governance_pb2 as governance
from massloop.v1.events_pb2 import Event


def allowed_settings(state: State, event: Event, settings_json: str) -> Settings:
    """The settings of a run that starts, forks or resumes, if the mandate lets it."""
    settings = parsed(Settings, settings_json)
    if state.revocation or state.suspended:
        raise SetAside(f"the mandate is {'revoked' if state.revocation else 'suspended'}")
    if state.terms.expired_at(event.time_ms):
        raise SetAside("the mandate has expired; its principal can amend it")
    if excess := state.terms.forbids(settings):
        raise SetAside(f"the mandate does not allow its {excess}; its principal can amend it")
    if problem := lacking(settings.search.strategy):
        raise LaterRelease(problem)
    return settings


def check_control(run: Run, event: Event) -> Effect:
    if run.cancelled:
        raise SetAside("the run is cancelled, for good")
    match payload := payload_of(event):
        case events.WorkAbandoned():
            held = attempts.current(run, payload.work, payload.attempt)
            return partial(attempts.abandon, run, held, event)
        case events.RunPaused():
            if not run.active or event.cause != run.switched:
                raise SetAside("the run is not moving")
            return partial(_switch, run, paused=True)
        case events.RunCancelled():
            if run.completed or event.cause != run.switched:
                raise SetAside("the run is past that point")
            return partial(_cancel, run)
        case events.RunResumed():
            settings = allowed_settings(run.state, event, payload.settings_json)
            nothing_left = run.completed and settings.makes_at_most(run.cycles)
            if nothing_left or event.cause != run.switched:
                raise SetAside("the run is past that point")
            if problem := run.settings.cannot_become(settings):
                raise SetAside(problem)
            return partial(_resume, run, settings)
        case events.RunStopped():
            due = stop_due(run, event.time_ms) if run.active else None
            if due is None or due.reason != payload.reason or event.cause < run.switched:
                raise SetAside("that stop is not due")
            return partial(_switch, run, stop=payload)
    scope = (event.generation, getattr(payload, "task_id", ""))
    if scope not in run.decisions or not _agrees(run.decisions[scope].decision, payload):
        raise SetAside("that decision does not follow from the events before it")
    if not run.may_act(event.time_ms):
        raise SetAside("the run is not moving")
    return partial(_enact, run, scope)


def _agrees(due: Message, recorded: Message) -> bool:
    """An abandoned cycle's detail is advice, which a later release may word otherwise."""
    abandoned = events.CycleAbandoned
    return due == recorded or (isinstance(due, abandoned) and isinstance(recorded, abandoned))


def _switch(run: Run, paused: bool = False, stop: events.RunStopped | None = None) -> None:
    run.switched, run.paused, run.stop = run.sequence, paused, stop
    run.streaks.clear()
    run.fatal = ""
    if run.completed and not run.study:
        for generation in run.generations:
            put_away(generation)


def _cancel(run: Run) -> None:
    _switch(run)
    run.cancelled = True
    latest = run.generations[-1]
    latest.outcome = latest.outcome or "abandoned"
    planning.drop(run, run.generations)


def _resume(run: Run, settings: Settings) -> None:
    without_data = run.stop and run.stop.reason == events.STOP_REASON_NO_DATA
    _switch(run)
    run.settings, run.forbidden = settings, False
    if without_data:
        run.barren = 0
        planning.plan_generation(run, run.generations[-1])
    planning.go_on(run)


def _enact(run: Run, scope: tuple[int, str]) -> None:
    decision, generation = run.decisions.pop(scope).decision, run.generations[scope[0]]
    track = generation.task_states.get(scope[1])
    match decision:
        case events.GenerationPromoted():
            generation.outcome, run.serving, run.barren = "promoted", generation.number, 0
            planning.go_on(run)
            return
        case events.CycleAbandoned():
            generation.outcome, run.barren = "abandoned", run.barren + 1
            planning.go_on(run)
            return
        case governance.StandingGrantUsed():
            acts.answer_change(run, decision.change, approved=True)
            return
        case governance.ChangeRequested():
            change = run.waiting[decision.change] = Change(decision, generation.number)
            (track or generation).changes[decision.origin] = change
        case governance.DivergenceDetected():
            generation.diverged = True
        case events.IncumbentChosen() if track:
            close_round(TaskCycle(run, generation, track), decision)
        case events.SearchClosed() if track:
            track.search = decision
            if track.id == SHARED:
                planning.share_winner(run, generation, decision.workflow)
    if track:
        planning.plan_track(run, generation, track)
    else:
        planning.plan_generation(run, generation)
