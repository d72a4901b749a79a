"""Which adapters may no longer be served."""

import asyncio
import logging
from collections.abc import Iterable

from massloop.adapters.models.published import Published
from massloop.domain.names import served_name
from massloop.errors import MassloopError
from massloop.state.ledger import Ledger
from massloop.state.run import Run
from massloop_controller.journal import Journal

LOOK_SECONDS = 10.0

logger = logging.getLogger(__name__)


def withdrawn(journal: Journal, runs: Iterable[Run]) -> list[tuple[Run, list[str]]]:
    """But for what another run still serves: a fork and its parent share adapters."""
    found = [(run, gone) for run in runs if run.settings.model.url and (gone := run.withdrawn())]
    kept = set()
    for _, run in journal.ledger.runs() if found else ():
        kept |= {each.weights.adapter for each in run.generations}.difference(run.withdrawn())
    return [(run, left) for run, gone in found if (left := [a for a in gone if a not in kept])]


def withdrawn_arm(ledger: Ledger, run: Run) -> str:
    """A comparison has its own mandate, whose state cannot see what befalls another's weights."""
    for arm in run.study.arms if run.study else ():
        makers = (state.runs[arm.run] for state in ledger.states.values() if arm.run in state.runs)
        if arm.adapter and any(arm.adapter in maker.withdrawn() for maker in makers):
            return arm.name
    return ""


async def keep_withdrawn(journal: Journal, published: Published) -> None:
    """Replicas drop what is not published, so an act holds even if no trainer could tell them."""
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        names = {
            served_name(run.settings.model, adapter)
            for run, adapters in withdrawn(journal, (run for _, run in journal.ledger.runs()))
            for adapter in adapters
        }
        try:
            for name in names and names & await asyncio.to_thread(published.names):
                await asyncio.to_thread(published.withdraw, name)
        except MassloopError as error:
            logger.warning("withdrawn adapters may still be served: %s", error)
