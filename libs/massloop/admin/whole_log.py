"""A reading of a home's log for a clean-up, which must be sure that it has seen every event."""

from collections.abc import Collection
from contextlib import closing

from massloop.adapters.artifacts.holdings import Holdings
from massloop.adapters.home import Home
from massloop.adapters.log.replay import ledger_over, read
from massloop.audit.saved_checkpoints import all_kept
from massloop.errors import FatalError, InputError, MassloopError
from massloop.state.ledger import Ledger


def read_in_full(home: Home, trusted: Collection[str]) -> tuple[Ledger, Holdings]:
    """A log with a hole makes the reader reject what follows, whose artifacts are no orphans."""
    holdings, doubts = Holdings(), dict[str, str]()
    kept = all_kept(home.key_values("checkpoints", sealed=True))
    if home.artifacts_at and not (home.sealed_at and kept):
        raise InputError(
            "nothing was removed: only the checkpoints in MASSLOOP_SEALED show that this log is "
            "the one that MASSLOOP_ARTIFACTS serves, and there are none; set it as the controller's"
        )
    with closing(home.open_log("read")) as log:
        ledger = ledger_over(log)
        ledger.trusts = lambda founder: not trusted or founder in trusted
        for mandate, checkpoint in kept.items():
            ledger.expect(mandate, checkpoint.head)
        for mandate, record in read(log, None):
            if not (reason := ledger.land(mandate, record)):
                holdings.note(ledger.state(mandate), record)
            elif mandate not in ledger.states:
                doubts.setdefault(mandate, f"a damaged record ({reason})")
    ledger.finish()
    try:
        ledger.require_whole()
    except MassloopError as error:
        raise FatalError(f"nothing was removed: {error}") from None
    for state in ledger.granted():
        if bad := next((one for one in state.rejections.doubtful if one.unverified), None):
            doubts[state.id] = f"a damaged record ({bad.reason})"
    for mandate, doubt in doubts.items():
        # Where a checkpoint covers every event, the rest is another program's rubbish.
        covered = kept[mandate].events if mandate in kept else 0
        if not kept or covered != ledger.state(mandate).sequence:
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
