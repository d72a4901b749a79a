"""`evolve`: the fold of a mandate's log, and its referee.

The state changes in place, since copying it would make each event cost more than the last. An event
that is set aside changes nothing, but for the tokens of an abandoned attempt.
"""

import contextlib
from functools import partial

from massloop.domain.documents import digest_of
from massloop.governance.mandate import APPROVER, PRINCIPAL
from massloop.governance.merkle import leaf_hash
from massloop.method import planning
from massloop.method.study import allowed_study
from massloop.state import acts, attempts, forks
from massloop.state.control import allowed_settings, check_control
from massloop.state.events import LaterRelease, SetAside, is_understood, open_record
from massloop.state.run import RULES, Effect, Run, State
from massloop.v1.events_pb2 import GOAL_STUDY, Event


def evolve(state: State, record: bytes, vouched: bool = False) -> Event:
    """Accept a record as event number `state.sequence`, or raise SetAside.

    A `vouched` record's signature is not checked. Nothing may then be made of the state until its
    tree has been found equal to that of a fold that did check.
    """
    try:
        event, run, effect = referee(state, record, vouched)
    except LaterRelease as later:
        place = f"event {state.sequence + 1} of mandate {state.id[:12]}"
        state.halted = f"{place} was written by a later release; upgrade massloop to read on"
        if later.args:
            state.halted = f"{place} cannot be followed: {later}"
        raise SetAside(state.halted) from None

    state.tree.append(leaf_hash(record))
    emitter, sequence = event.emitter, state.tree.size
    if emitter == PRINCIPAL:
        state.last_act, state.granted_ms = sequence, state.granted_ms or event.time_ms
    if run:
        state.runs[run.id] = run
    touched = (run,) if run else state.runs.values()
    for run in touched:
        run.sequence = sequence
        run.chain = digest_of(run.chain.encode() + record)
        # Only services' clocks count: a person's act may be signed anywhere, at any time.
        if emitter not in (PRINCIPAL, APPROVER):
            _keep_time(run, event)
    effect()
    for run in touched:
        run.idle = run.idle or not run.active or run.blocked
    return event


def _keep_time(run: Run, event: Event) -> None:
    if (passed := event.time_ms - run.last_ms) > 0:
        run.last_ms += passed
        if not run.idle and not event.HasField("run_resumed"):
            run.running_ms += passed
    run.idle = False


def referee(state: State, record: bytes, vouched: bool = False) -> tuple[Event, Run | None, Effect]:
    """Every check of a record, before any change: its event, its run, and the change to make."""
    if state.halted:
        raise SetAside(state.halted)
    event, key = open_record(record, vouched)
    if event.mandate != state.id:
        raise SetAside("it belongs to another mandate")
    if state.mandate and not state.mandate.names(event.emitter, key):
        raise SetAside(f"the mandate does not name its key for {event.emitter!r}")
    if not is_understood(event):
        raise LaterRelease
    if state.mandate is None:
        return event, None, acts.check_grant(state, event, key)

    kind = event.WhichOneof("payload") or ""
    if kind in attempts.KIND_REPORTED or kind == "work_failed":
        run = acts.run_of(state, event)
        if run.abandoned and (charged := attempts.charged_late(run, event)):
            # This changes the state and leaves no mark on its tree, so nothing vouches for it.
            if vouched:
                open_record(record)
            run.charge(run.late, charged, event.attempt)
        return event, run, attempts.check_report(run, event, kind)
    if kind == "checkpoint_signed":
        raise SetAside("a checkpoint is kept outside the log")
    if event.emitter != (emitter := acts.EMITTERS.get(kind, "controller")):
        raise SetAside(f"only the {emitter} emits {kind}")
    if kind == "work_assigned":
        run = acts.run_of(state, event)
        return event, run, attempts.check_assignment(run, event)
    if emitter == PRINCIPAL:
        about = acts.run_of(state, event) if kind == "generation_rolled_back" else None
        return event, about, acts.check_act(state, event, record)
    if kind == "ancestor_revoked":
        if state.revocation or state.mandate.ancestor is None:
            raise SetAside("the mandate is revoked already, or has no ancestor")
        return event, None, partial(acts.revoke, state, record)
    if kind in ("run_started", "run_forked"):
        return event, *_check_new_run(state, event)
    run = acts.run_of(state, event)
    return event, run, (acts.check_answer if emitter == APPROVER else check_control)(run, event)


def _check_new_run(state: State, event: Event) -> tuple[Run, Effect]:
    if not event.run or event.run in state.runs:
        raise SetAside("that run has started already")
    if event.HasField("run_forked"):
        settings = allowed_settings(state, event, event.run_forked.settings_json)
        parent = fork_point(state, event)
        run = forks.fork(state, parent, event, settings)
        return run, partial(forks.begin, run, parent)
    started, time = event.run_started, event.time_ms
    if started.rules != RULES:
        raise LaterRelease
    settings = allowed_settings(state, event, started.settings_json)
    run = Run(state, event.run, started.goal, settings, time, time, first=state.sequence + 1)
    if started.goal == GOAL_STUDY:
        run.study = allowed_study(state, started.study_json)
    return run, partial(planning.begin, run)


def fork_point(state: State, event: Event) -> Run:
    """The parent as it stood, found by folding the log again as far as that."""
    name, at = event.run_forked.parent, event.run_forked.at
    if name not in state.runs:
        raise SetAside("its parent has not started")
    if state.runs[name].study:
        raise SetAside("a comparison or a measurement keeps the terms that it began with")
    if not state.runs[name].first <= at <= state.sequence:
        span = f"{state.runs[name].first} to {state.sequence}"
        raise SetAside(f"run {name} can be forked at events {span}, not at {at}")
    if event.run in state.fork_points:
        return state.fork_points[event.run]
    past = State(state.id, state.reread, fork_points=dict(state.fork_points))
    for record in state.reread():
        with contextlib.suppress(SetAside):
            evolve(past, record)
        if past.sequence == at:
            break
    return forks.detached(past.runs[name], state)
