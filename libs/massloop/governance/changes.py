"""Change requests: their ids, and which standing grants cover one."""

from typing import Literal

from massloop.domain.documents import digest_of
from massloop.governance.mandate import Standing
from massloop.v1.governance_pb2 import ChangeRequested, MeasureShift, PromotionEvidence

Aspect = Literal["contract_addition", "contract_change", "reading", "team", "tools", "wording"]
"""How two workflows can differ."""


def change_id(run: str, origin: str) -> str:
    return digest_of(f"{run}\0{origin}".encode()).removeprefix("sha256:")[:12]


def covering(standing: Standing, request: ChangeRequested) -> list[str]:
    """The standing grants that together cover all of a change, or none."""
    needs = {
        "contract_addition": ("contracts", standing.contracts != "none"),
        "contract_change": ("contracts", standing.contracts == "any"),
        "team": ("agents", request.agents <= standing.agents),
        "tools": ("tools", standing.tools),
        "reading": ("reading", standing.reading),
        "base": ("merge", standing.merge),
        "weights": ("promotion", standing.promotion and _holds(standing, request.evidence)),
    }
    # No grant is for a divergence, nor for an aspect that this release does not know.
    found = [needs.get(aspect, ("", False)) for aspect in request.aspects if aspect != "wording"]
    return sorted({key for key, _ in found}) if all(granted for _, granted in found) else []


def _holds(standing: Standing, evidence: PromotionEvidence) -> bool:
    limit = standing.max_drop
    return limit is None or (
        bool(evidence.measures)
        and all(not m.unscored and shortfall(m) <= limit for m in evidence.measures)
    )


def shortfall(shift: MeasureShift) -> float:
    """How far a candidate is below the best generation that it descends from."""
    return max(round(shift.behind + shift.before - shift.after, 6), 0.0)
