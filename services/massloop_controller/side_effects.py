"""What must happen outside the log once an act is in it."""

import logging
from collections.abc import Iterable

from massloop.errors import MassloopError
from massloop.state.run import Run, State
from massloop.v1.governance_pb2 import AncestorRevoked
from massloop_controller.fleet import Fleet
from massloop_controller.journal import Journal
from massloop_controller.withdrawals import withdrawn

logger = logging.getLogger(__name__)


class SideEffects:
    def __init__(self, journal: Journal, fleet: Fleet) -> None:
        self._journal = journal
        self._fleet = fleet

    async def pass_on_revocations(self) -> list[State]:
        """Copy each revocation into the logs of the mandates that descend from it."""
        journal, ended = self._journal, []
        # An ancestor is older than its descendants, so one pass reaches them all.
        for state in journal.ledger.granted():
            ancestor = state.terms.ancestor
            revocation = journal.ledger.state(ancestor.mandate).revocation if ancestor else b""
            ours = state.terms.names("controller", journal.key) and not state.halted
            if revocation and not state.revocation and ours:
                copy = journal.record(
                    state.id, "", 0, state.last_act, AncestorRevoked(record=revocation)
                )
                await journal.append(state.id, copy)
                ended.append(state)
        return ended

    async def unload(self, runs: Iterable[Run]) -> list[str]:
        """Take withdrawn adapters off their servers. Returns what could not be done."""
        warnings = []
        for run, adapters in withdrawn(self._journal, runs):
            try:
                await self._fleet.unload(run.settings, adapters)
            except MassloopError as error:
                warnings.append(f"run {run.id}'s withdrawn adapters may still be loaded: {error}")
                logger.warning("%s", warnings[-1])
        return warnings
