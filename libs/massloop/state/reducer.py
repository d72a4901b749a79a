"""`evolve`: one record of a mandate's log, applied to its state.

It applies facts, and refuses only what is never allowed. It never asks the method anything, so a
log reads the same in every release. The state changes in place, since copying it would make each
event cost more than the last. A record that is rejected changes nothing, but for the tokens of an
abandoned attempt.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from hashlib import sha256

from google.protobuf.message import DecodeError

from massloop.governance.mandate import APPROVER, PRINCIPAL
from massloop.governance.merkle import leaf_hash
from massloop.state import acts, attempts, control, decisions, forks, format1
from massloop.state.events import (
    FORMAT,
    LaterRelease,
    MissingEvents,
    Rejected,
    Unpacked,
    Unverified,
    event_of,
    unpack_record,
)
from massloop.state.run import Effect, Run, State
from massloop.v1.events_pb2 import Event

_NOT_DECIDED = frozenset({"run_paused", "run_resumed", "run_cancelled", "work_abandoned"})

Inspector = Callable[[Event, Run], None]
"""Is shown an event of a run that is about to be applied, with the run as it stands before."""


def evolve(
    state: State,
    record: bytes,
    verified: bool = False,
    inspector: Inspector | None = None,
    unpacked: Unpacked | None = None,
) -> Event:
    """Accept a record as event number `state.sequence`, or raise Rejected.

    A `verified` record is not authenticated. Nothing may then be made of the state until its tree
    has been found equal to that of a reading that did authenticate it. `unpacked` is what
    `unpack_record` gave for it, if the caller has that.
    """
    state.records += 1
    try:
        event, run, effect = referee(state, record, verified, unpacked)
    except Rejected as reason:
        state.rejections.note(state.records, state.sequence, reason)
        raise
    except MissingEvents as missing:
        state.mark_damaged(
            f"Record {state.records} refers to event {missing}, but follows only {state.sequence}"
        )
        raise Rejected(state.halted) from None
    except LaterRelease:
        place = f"event {state.sequence + 1} of mandate {state.id[:12]}"
        state.halted = f"{place} was written by a later release; upgrade massloop to read on"
        raise Rejected(state.halted) from None
    if inspector and run:
        inspector(event, run)
    if run and state.format == 1:
        format1.correct(run, event)

    tree, emitter = state.tree, event.emitter
    tree.append(leaf_hash(record))
    state.work = None
    if run:
        state.runs[run.id] = run
    touched = (run,) if run else state.runs.values()
    for run in touched:
        run.sequence = tree.size
        run.chain = "sha256:" + sha256(run.chain.encode() + record).hexdigest()
        # Only services' clocks count: a person's act may be signed anywhere, at any time.
        if emitter != PRINCIPAL and emitter != APPROVER:
            if (passed := event.time_ms - run.last_ms) > 0:
                run.last_ms += passed
                if not run.idle and not (emitter == "controller" and event.HasField("run_resumed")):
                    run.running_ms += passed
            run.idle = False
    if emitter == PRINCIPAL:
        state.last_act, state.granted_ms = tree.size, state.granted_ms or event.time_ms
    if state.format < FORMAT:
        state.format = max(state.format, event.format)
    effect()
    for run in touched:
        if state.format == 1:
            format1.infer(run, event)
        if emitter == "controller" and (method := event.method) and method != run.method:
            run.method = method
            run.methods.append((tree.size, method))
        if not run.active or (run.awaits_approval and run.blocked):
            run.idle = True
    return event


def referee(
    state: State, record: bytes, verified: bool = False, unpacked: Unpacked | None = None
) -> tuple[Event, Run | None, Effect]:
    """Every check of a record, before any change: its event, its run, and the change to make."""
    if state.halted:
        raise Rejected(state.halted)
    kind: str
    if verified and state.mandate is not None:
        try:
            event = event_of(record)
        except DecodeError:
            raise Unverified("it is not an event") from None
        if not (kind := event.WhichOneof("payload") or "") or not 0 < event.format <= FORMAT:
            _authenticate(state, unpack_record(record))
    else:
        event, key, kind = _authenticate(state, unpacked or unpack_record(record))
        if state.mandate is None:
            return event, None, acts.check_grant(state, event, key)

    if kind in attempts.KIND_REPORTED:
        run = acts.run_of(state, event)
        if run.abandoned and (late := attempts.abandoned_attempt(run, event)):
            # This changes the state and leaves no mark on its tree, so the tree cannot verify it.
            if verified:
                _authenticate(state, unpack_record(record))
            run.charge(run.late, late, event.attempt)
        return event, run, attempts.check_report(run, event, kind)
    emitter = event.emitter
    if kind == "checkpoint_signed":
        raise Rejected("a checkpoint is kept outside the log")
    if emitter != (expected := acts.EMITTERS.get(kind, "controller")):
        raise Rejected(f"only the {expected} emits {kind}")
    if emitter == "controller":
        return event, *_check_controller(state, event, kind, record)
    if emitter == APPROVER:
        run = acts.run_of(state, event)
        return event, run, acts.check_answer(run, event)
    about = acts.run_of(state, event) if kind == "generation_rolled_back" else None
    return event, about, acts.check_act(state, event, record)


def _authenticate(state: State, unpacked: Unpacked) -> Unpacked:
    """Its emitter must have signed it for this mandate, and this release must know it."""
    event, key, kind = unpacked
    if event.mandate != state.id:
        raise Rejected("it belongs to another mandate")
    if state.mandate and not state.mandate.names(event.emitter, key):
        raise Rejected(f"the mandate does not name its key for {event.emitter!r}")
    if not kind:
        raise LaterRelease
    return unpacked


def _check_controller(
    state: State, event: Event, kind: str, record: bytes
) -> tuple[Run | None, Effect]:
    if old := event.format == 1:
        format1.convert(state, event, kind)
    # A controller writes only of what it has read. No other service's word can halt a mandate.
    if event.seen > state.tree.size:
        raise MissingEvents(event.seen)
    if kind == "ancestor_revoked":
        if state.revocation or state.terms.ancestor is None:
            raise Rejected("the mandate is revoked already, or has no ancestor")
        return None, partial(acts.revoke, state, record)
    if kind in ("run_started", "run_forked"):
        if not event.run or event.run in state.runs:
            raise Rejected("that run has started already")
        return control.check_start(state, event) if kind == "run_started" else _fork(state, event)
    run = acts.run_of(state, event)
    if run.cancelled:
        raise Rejected("the run is cancelled, for good")
    if old:
        format1.refuse_stale(run, event, kind)
    elif not event.method and kind not in _NOT_DECIDED:
        raise Rejected("it is a decision that names no method")
    if kind == "work_assigned":
        return run, attempts.check_assignment(run, event)
    if kind == "work_abandoned":
        return run, attempts.check_abandonment(run, event)
    check = control.check_switch if kind in control.SWITCHES else decisions.check_decision
    return run, check(run, event, getattr(event, kind))


def _fork(state: State, event: Event) -> tuple[Run, Effect]:
    settings = control.allowed_settings(state, event, event.run_forked.settings_json)
    parent = fork_point(state, event)
    run = forks.fork(state, parent, event, settings)
    return run, partial(forks.begin, run, parent)


def fork_point(state: State, event: Event) -> Run:
    """The parent as it stood, found by reading the log again as far as that."""
    name, at = event.run_forked.parent, event.run_forked.at
    if name not in state.runs:
        raise Rejected("its parent has not started")
    if state.runs[name].study:
        raise Rejected("a comparison or a measurement keeps the terms that it began with")
    if not state.runs[name].first <= at <= state.sequence:
        span = f"{state.runs[name].first} to {state.sequence}"
        raise Rejected(f"run {name} can be forked at events {span}, not at {at}")
    if event.run in state.fork_points:
        return state.fork_points[event.run]
    past = State(state.id, state.reread, fork_points=dict(state.fork_points))
    for record in state.reread():
        with contextlib.suppress(Rejected):
            evolve(past, record)
        if past.sequence == at:
            break
    return forks.detached(past.runs[name], state)
