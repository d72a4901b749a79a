"""What principals and approvers do. Each check gives the change to make, or raises Rejected."""

from functools import partial

from massloop.governance.mandate import APPROVER, PRINCIPAL, Mandate, mandate_id
from massloop.state import consent, cycles
from massloop.state.events import Rejected, parsed, payload_of
from massloop.state.run import Effect, Run, State
from massloop.state.work import OpenWork
from massloop.v1 import governance_pb2 as acts
from massloop.v1.events_pb2 import Event

EMITTERS = {
    "mandate_granted": PRINCIPAL,
    "mandate_amended": PRINCIPAL,
    "mandate_suspended": PRINCIPAL,
    "mandate_resumed": PRINCIPAL,
    "mandate_revoked": PRINCIPAL,
    "generation_rolled_back": PRINCIPAL,
    "artifact_erased": PRINCIPAL,
    "change_approved": APPROVER,
    "change_rejected": APPROVER,
}


def check_grant(state: State, event: Event, key: str) -> Effect:
    text = event.mandate_granted.mandate_json
    if event.emitter != PRINCIPAL or mandate_id(text) != event.mandate:
        raise Rejected("its mandate has not been granted")
    mandate = parsed(Mandate, text)
    if key != mandate.principal:
        raise Rejected("the grant is not signed by its principal")
    if flaw := mandate.flaw(set()):
        raise Rejected(flaw)
    return partial(_adopt, state, mandate)


def check_act(state: State, event: Event, record: bytes) -> Effect:
    """An act's cause is the principal's last one, so that none can be played a second time."""
    act = payload_of(event)
    if isinstance(act, acts.MandateGranted):
        raise Rejected("the mandate has been granted already")
    if event.cause != state.last_act:
        raise Rejected("it does not follow the principal's last act")
    match act:
        case acts.MandateAmended():
            return partial(_adopt, state, _amended(state, act))
        case acts.ArtifactErased():
            return partial(state.erased.add, act.digest)
    if state.revocation:
        raise Rejected("the mandate is revoked")
    match act:
        case acts.MandateSuspended() | acts.MandateResumed():
            suspend = isinstance(act, acts.MandateSuspended)
            if state.suspended == suspend:
                raise Rejected(f"the mandate is {'already' if suspend else 'not'} suspended")
            return partial(setattr, state, "suspended", suspend)
        case acts.GenerationRolledBack():
            return _check_rollback(run_of(state, event), act.to)
    return partial(revoke, state, record)


def run_of(state: State, event: Event) -> Run:
    if (run := state.runs.get(event.run)) is None:
        raise Rejected("its run has not started")
    return run


def _amended(state: State, act: acts.MandateAmended) -> Mandate:
    old, new = state.terms, parsed(Mandate, act.mandate_json)
    if flaw := new.flaw(state.loop_keys):
        raise Rejected(flaw)
    if (new.model, new.revision, new.ancestor) != (old.model, old.revision, old.ancestor):
        raise Rejected("an amendment cannot change the base model or the parent; grant anew")
    if not set(old.distrusted) <= set(new.distrusted):
        raise Rejected("an amendment cannot trust a distrusted key again")
    return new


def _adopt(state: State, mandate: Mandate) -> None:
    state.mandate, state.founder = mandate, state.founder or mandate.principal
    state.loop_keys.update(mandate.services.values())
    for run in state.runs.values():
        run.forbidden = bool(mandate.forbids(run.settings))
        if not (state.revocation or run.completed or run.cancelled):
            run.revised = run.amended = run.sequence
            cycles.keep_within_limit(run)
            if state.format > 1:
                cycles.call_off(run, partial(_lacks_consent, run))


def _lacks_consent(run: Run, held: OpenWork) -> bool:
    task = run.generations[held.generation].held.get(held.work.scope)
    return bool(task and consent.to_workflow(run, task, held.work.episode.workflow))


def revoke(state: State, record: bytes) -> None:
    state.revocation = record
    for run in state.runs.values():
        cycles.drop(run, run.generations)


def _check_rollback(run: Run, to: int) -> Effect:
    earlier = [g.number for g in run.generations[: run.serving] if g.outcome == "promoted"]
    if to not in earlier:
        choices = ", ".join(map(str, earlier)) or "none"
        raise Rejected(f"generation {run.serving} serves, and those to go back to are: {choices}")
    return partial(cycles.roll_back, run, to)


def check_answer(run: Run, event: Event) -> Effect:
    approved = event.HasField("change_approved")
    answer = event.change_approved if approved else event.change_rejected
    change = run.waiting.get(answer.change)
    if change is None:
        raise Rejected("that change is not waiting for an answer")
    if answer.subject != change.request.subject:
        raise Rejected("it names another digest than the change does")
    return partial(answer_change, run, answer.change, approved, answer.reason)


def answer_change(run: Run, name: str, approved: bool, reason: str = "") -> None:
    change = run.waiting.pop(name)
    change.approved, change.reason = approved, reason
    run.awaits_approval = False
    generation = run.generations[change.generation]
    if task := generation.held.get(change.request.task_id):
        if approved:
            task.cleared.add(change.request.subject)
    elif not approved:
        generation.outcome = "rejected"
        cycles.drop(run, [generation])
