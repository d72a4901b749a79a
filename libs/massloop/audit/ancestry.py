"""What must hold between a mandate and those that its first weights came from."""

from collections.abc import Sequence
from itertools import pairwise

from massloop.audit.replay import AuditedLog
from massloop.audit.report import Findings

GRACE_MS = 60_000
"""Two logs have no common order, so only clocks can tell which of two events came first."""


def check_ancestry(chain: Sequence[AuditedLog], caveats: Findings) -> None:
    """`chain` is a mandate and then its ancestors. Each has checked the pin on it as it passed."""
    revoked_ms: list[int] = []
    for ancestor, heir in pairwise(reversed(chain)):
        pin = heir.state.terms.ancestor
        assert pin is not None
        if not ancestor.whole:
            continue
        if not 1 <= pin.events <= ancestor.state.sequence:
            ancestor.fault(
                ancestor.state.sequence + 1,
                f"the log ends before it, though its descendant pins {pin.events} events",
            )
        if ancestor.ended:
            revoked_ms.append(ancestor.ended[1].time_ms)
        if heir.ended and heir.ended[1].HasField("ancestor_revoked"):
            sequence, copy = heir.ended
            if copy.ancestor_revoked.record != ancestor.state.revocation:
                heir.fault(sequence, "it cites a revocation that is not in its ancestor's log")
        if not revoked_ms:
            continue
        for promotion, time_ms in heir.promotions:
            if (late_ms := time_ms - min(revoked_ms)) > GRACE_MS:
                heir.fault(
                    promotion.sequence,
                    f"generation {promotion.generation} was promoted {late_ms // 1000} s after "
                    "an ancestor was revoked, by their signers' clocks",
                )
        if heir.whole and not heir.ended:
            caveats.add(heir.state.id, None, "an ancestor is revoked, and this log does not say so")
