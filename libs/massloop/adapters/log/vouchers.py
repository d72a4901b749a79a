"""Folding records again without checking their signatures again, which is most of the cost.

The tree that they make must then have the voucher's root, which shows that they are the very
records that were checked before. If it does not, the fold is thrown away.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from massloop.state.ledger import Ledger
from massloop.state.run import State


class Voucher(NamedTuple):
    """A fold that checked signatures accepted so many events of a mandate, with this root."""

    events: int
    root: str

    @classmethod
    def of(cls, state: State) -> "Voucher":
        return cls(state.sequence, state.tree.root().hex())


def refold(
    mandate: str, voucher: Voucher, records: Callable[[str], Iterable[bytes]]
) -> State | None:
    """One mandate, to its end. None if only a fold with every check can tell what that is."""
    ledger = Ledger(records)
    ledger.vouched = {mandate}
    for record in records(mandate):
        ledger.land(mandate, record)
        if ledger.vouched and ledger.state(mandate).sequence == voucher.events:
            if Voucher.of(ledger.state(mandate)) != voucher:
                return None
            ledger.vouched = ()
    state = ledger.state(mandate)
    return None if ledger.vouched or state.halted else state
