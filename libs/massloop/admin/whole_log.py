"""A fold of a home's log for a clean-up, which must be sure that it has seen every event."""

from collections.abc import Collection
from contextlib import closing

from massloop.adapters.artifacts.holdings import Holdings
from massloop.adapters.home import Home
from massloop.adapters.log.replay import ledger_over, read
from massloop.audit.saved_checkpoints import all_kept
from massloop.errors import FatalError, InputError, UpgradeError
from massloop.state.events import SetAside, open_record
from massloop.state.ledger import Ledger


def read_in_full(home: Home, trusted: Collection[str]) -> tuple[Ledger, Holdings]:
    """A log with a hole makes the fold set aside what follows, whose artifacts are no orphans."""
    holdings, attempts, doubts = Holdings(), set(), dict[str, str]()
    kept = all_kept(home.key_values("checkpoints", sealed=True))
    if home.artifacts_at and not (home.sealed_at and kept):
        raise InputError(
            "nothing was removed: only the checkpoints in MASSLOOP_SEALED show that this log is "
            "the one that MASSLOOP_ARTIFACTS serves, and there are none; set it as the controller's"
        )
    with closing(home.open_log("read")) as log:
        ledger = ledger_over(log)
        ledger.trusts = lambda founder: not trusted or founder in trusted
        for record in read(log, None):
            accepted = not ledger.land(record.mandate, record.data)
            state = ledger.state(record.mandate)
            if accepted:
                holdings.note(state, record.data)
            if state.founder and not ledger.trusts(state.founder):
                continue
            if state.halted:
                raise UpgradeError(f"nothing was removed: {state.halted}")
            if state.id in kept and state.sequence == kept[state.id].events:
                kept[state.id].require(state.tree)
            try:
                event, _ = open_record(record.data)
            except SetAside as reason:
                doubts.setdefault(record.mandate, f"a damaged record ({reason})")
                continue
            attempt = (record.mandate, event.run, event.attempt.work, event.attempt.number)
            if accepted:
                assigned = event.work_assigned
                attempts.add((record.mandate, event.run, assigned.work.id, assigned.attempt))
            elif event.HasField("attempt") and attempt not in attempts:
                doubts.setdefault(record.mandate, "a report of work that it never handed out")
    for mandate, checkpoint in kept.items():
        if ledger.state(mandate).sequence < checkpoint.events:
            checkpoint.require(ledger.state(mandate).tree)
    for mandate, doubt in doubts.items():
        # Where the authority vouches for every event, the rest is another program's rubbish.
        vouched = kept[mandate].events if mandate in kept else 0
        if not kept or vouched != ledger.state(mandate).sequence:
            raise _unreadable(mandate, doubt)
    if not ledger.granted():
        lack = "has no mandate of a trusted principal" if ledger.states else "is empty"
        raise InputError(f"the log of {home.path} {lack}, so nothing tells what to keep")
    return ledger, holdings


def _unreadable(mandate: str, what: str) -> FatalError:
    return FatalError(
        f"nothing was removed: the log of mandate {mandate[:12]} holds {what}, so some of it may "
        "be lost. Restore it from a backup"
    )
