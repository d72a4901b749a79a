"""The events of an attempt: its assignment, its progress, and its result or failure."""

import math
from functools import partial

from google.protobuf.message import Message

from massloop.method import planning
from massloop.state.decide import affordable, reservation
from massloop.state.events import SetAside
from massloop.state.run import Effect, Run, Streak
from massloop.state.setting_aside import stand_in
from massloop.state.steps import SERVICE_FOR, OpenWork, Tokens, kind_of
from massloop.v1 import events_pb2 as events
from massloop.v1 import governance_pb2 as governance
from massloop.v1 import results_pb2 as results
from massloop.v1.events_pb2 import Attempt, Event

KIND_REPORTED = {
    "handoff_checked": "episode",
    "recall_issued": "episode",
    "episode_finished": "episode",
    "episode_inspected": "inspection",
    "verdict_reached": "verdict",
    "workflow_proposed": "proposal",
    "pairs_chosen": "selection",
    "episodes_ranked": "selection",
    "dataset_built": "dataset",
    "training_progressed": "training",
    "adapter_trained": "training",
    "change_classified": "review",
    "checks_tried": "trial",
}


def check_assignment(run: Run, event: Event) -> Effect:
    if run.cancelled:
        raise SetAside("the run is cancelled, for good")
    if not run.may_act(event.time_ms):
        raise SetAside("the run is not moving")
    assigned = event.work_assigned
    work = assigned.work
    service = SERVICE_FOR.get(kind_of(work))
    waiting = run.queued[service].get(work.id) if service and service in run.queued else None
    if waiting is None or waiting.work != work or waiting.generation != event.generation:
        raise SetAside("that work is not waiting")
    if assigned.attempt != waiting.attempt + 1:
        raise SetAside("that attempt is not the next")
    if not affordable(run, waiting):
        raise SetAside("the budget does not cover it")
    return partial(_assign, run, work.id, waiting, assigned.replica)


def _assign(run: Run, name: str, waiting: OpenWork, replica: str) -> None:
    run.running[name] = run.queued[waiting.service].pop(name)
    waiting.attempt, waiting.replica = waiting.attempt + 1, replica
    waiting.cause, waiting.step, waiting.charged = run.sequence, 0, Tokens()
    waiting.reserved = reservation(run, waiting)
    run.reserve(waiting.reserved)


def current(run: Run, work_id: str, attempt: int) -> OpenWork:
    held = run.running.get(work_id)
    if held is None or held.attempt != attempt:
        raise SetAside("that attempt is over")
    return held


def abandon(run: Run, held: OpenWork, event: Event) -> None:
    lost = event.work_abandoned
    run.abandoned[held.work.id, held.attempt, held.service] = held.charged
    held.deaths += lost.died
    if lost.fault:
        _fault(run.streaks[held.service], lost.detail, event)
    _requeue(run, held)
    if lost.died and held.deaths >= run.settings.limits.deaths:
        _set_aside(run, held, event)


def _set_aside(run: Run, held: OpenWork, event: Event) -> None:
    cause = f"its {held.service} died under it {held.deaths} times: {event.work_abandoned.detail}"
    result = stand_in(held.work, cause)
    if result is None:
        run.fatal = run.fatal or f"{held.work.id} cannot be done: {cause}"
        return
    # A fault too, so that a run in which everything kills its replica stops.
    _fault(run.streaks[held.service], f"{held.work.id} was set aside: {cause}", event)
    del run.queued[held.service][held.work.id]
    run.set_aside[held.work.id] = cause
    _hand_to_track(run, held, result)


def _hand_to_track(run: Run, held: OpenWork, result: Message) -> None:
    generation, name = run.generations[held.generation], held.work.id
    track = generation.task_states[held.track]
    track.results[name] = result
    if name in track.awaited and len(track.awaited) > 1:
        track.awaited.remove(name)
    else:
        planning.plan_after(run, generation, track, held.work)


def charged_late(run: Run, event: Event) -> Tokens | None:
    """What an abandoned attempt has been charged so far, if this is its own service's report."""
    return run.abandoned.get((event.attempt.work, event.attempt.number, event.emitter))


def check_report(run: Run, event: Event, kind: str) -> Effect:
    attempt, payload = event.attempt, getattr(event, kind)
    held = current(run, attempt.work, attempt.number)
    if event.emitter != held.service or KIND_REPORTED.get(kind, held.kind) != held.kind:
        raise SetAside(f"the {event.emitter} cannot report that of {attempt.work}")
    if event.generation != held.generation or event.cause != held.cause:
        raise SetAside("it does not follow from its assignment")
    if attempt.step <= held.step:
        raise SetAside("it repeats a step of its attempt")
    if kind != "handoff_checked" and not _is_well_formed(held, payload):
        raise SetAside("it does not answer its work")
    return partial(_report, run, held, event, attempt, payload)


def _is_well_formed(held: OpenWork, payload: Message) -> bool:
    match payload:
        case results.VerdictReached():
            return math.isfinite(payload.preference)
        case results.EpisodeFinished():
            return payload.outcome != results.OUTCOME_SET_ASIDE
        case results.PairsChosen(pairs=pairs):
            asked = held.work.selection
            offered, affords = set(asked.episodes), 0 < len(pairs) <= asked.verdicts - asked.spent
            return affords and all(p.a != p.b and {p.a, p.b} <= offered for p in pairs)
        case results.EpisodesRanked():
            picked, offered = [*payload.train, *payload.validation], {*held.work.selection.episodes}
            return len(set(picked)) == len(picked) and set(picked) <= offered
        case results.EpisodeInspected():
            return all(map(math.isfinite, payload.measures.values()))
        case results.AdapterTrained() | results.TrainingProgressed():
            return math.isfinite(payload.loss + payload.validation_loss)
    return True


def _report(run: Run, held: OpenWork, event: Event, attempt: Attempt, payload: Message) -> None:
    held.step = attempt.step
    run.charge(run.tokens, held.charged, attempt)
    match payload:
        case results.HandoffChecked():
            held.resume_from = payload.snapshot or held.resume_from
            run.streaks[held.service].outages = held.deaths = 0
        case results.RecallIssued():
            pass
        case results.TrainingProgressed():
            held.resume_from = payload.checkpoint or held.resume_from
            held.deaths = 0
            if payload.checkpoint:
                run.streaks[held.service].outages = 0
            run.generations[held.generation].progress = payload
        case events.WorkFailed():
            _fail(run, held, event)
        case _:
            _finish(run, held, event, payload)


def _fail(run: Run, held: OpenWork, event: Event) -> None:
    failed, streak = event.work_failed, run.streaks[held.service]
    if failed.failure == events.FAILURE_FATAL:
        run.fatal = run.fatal or failed.detail or f"the {held.service} failed"
    elif failed.failure == events.FAILURE_OUTAGE:
        streak.outage_since_ms = streak.outage_since_ms if streak.outages else event.time_ms
        streak.outages += 1
        streak.last_ms, streak.detail = event.time_ms, failed.detail
    elif failed.failure != events.FAILURE_CANCELLED:
        _fault(streak, failed.detail, event)
    _requeue(run, held)


def _fault(streak: Streak, detail: str, event: Event) -> None:
    streak.faults += 1
    streak.outages, streak.last_ms, streak.detail = 0, event.time_ms, detail


def _requeue(run: Run, held: OpenWork) -> None:
    run.reserve(-held.reserved)
    run.queued[held.service][held.work.id] = run.running.pop(held.work.id)
    held.cause = run.sequence


def _finish(run: Run, held: OpenWork, event: Event, result: Message) -> None:
    del run.running[held.work.id]
    run.reserve(-held.reserved)
    run.finished[held.kind] += 1
    run.input_by_kind[held.kind] += held.charged.input
    if problem := _why_useless(result):
        _fault(run.streaks[held.service], problem, event)
    elif not (isinstance(result, results.VerdictReached) and result.untestable):
        run.streaks.pop(held.service, None)

    generation = run.generations[held.generation]
    if isinstance(result, governance.ChecksTried):
        run.tried[held.work.trial.sealed] = tuple(result.passed)
        if not any(other.work.HasField("trial") for other in run.queued["authority"].values()):
            planning.go_on(run)
        return
    if isinstance(result, results.DatasetBuilt):
        generation.dataset = result
    elif isinstance(result, results.AdapterTrained):
        generation.trained = result
        if result.shift > 0:
            planning.open_measurement(run, generation)
    else:
        if isinstance(result, results.VerdictReached) and held.work.verdict.damage:
            generation.judge.note(held.work.verdict, result)
        _hand_to_track(run, held, result)
        return
    planning.plan_generation(run, generation)


def _why_useless(result: Message) -> str:
    match result:
        case results.EpisodeFinished(outcome=results.OUTCOME_EMPTY):
            return "an episode ended before the model had replied"
        case results.EpisodeFinished(outcome=results.OUTCOME_CONTEXT_FULL, model=""):
            return "an episode's first prompt did not fit the model's context"
        case results.VerdictReached(winner=results.WINNER_INVALID, untestable=False):
            return f"an invalid verdict: {result.problem}"
        case results.WorkflowProposed(workflow=""):
            return f"an invalid proposal: {result.problem}"
    return ""
