"""Change requests: asking for one, and which standing grants cover it."""

from collections.abc import Generator
from typing import Literal

from massloop.domain.documents import digest_of
from massloop.governance.mandate import Standing
from massloop.state.run import Run
from massloop.state.steps import WAIT, Step
from massloop.state.task_state import Change
from massloop.v1.governance_pb2 import ChangeRequested, PromotionEvidence, StandingGrantUsed

Aspect = Literal["contract_addition", "contract_change", "reading", "team", "tools", "wording"]
"""How two workflows can differ."""


def change_id(run: str, origin: str) -> str:
    return digest_of(f"{run}\0{origin}".encode()).removeprefix("sha256:")[:12]


def consent(
    run: Run, asked: dict[str, Change], request: ChangeRequested
) -> Generator[Step, None, Change | None]:
    """Put a change on record, and give its answer once a standing grant or an approver has."""
    change = asked.get(request.origin)
    if change is None:
        request.change = change_id(run.id, request.origin)
        yield request
    elif change.approved is not None:
        return change
    elif grants := covering(run.mandate.standing, change.request):
        name, task_id = change.request.change, request.task_id
        yield StandingGrantUsed(change=name, task_id=task_id, grants=grants)
    else:
        yield WAIT
    return None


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
        and all(not m.unscored and round(m.before - m.after, 6) <= limit for m in evidence.measures)
    )
