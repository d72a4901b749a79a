"""Seeded walks that mix all that services, operators and people can legitimately do."""

from collections import Counter

import pytest

from massloop.audit.decisions import DecisionCheck
from massloop.audit.report import Findings
from massloop.state.ledger import Ledger
from massloop.v1 import governance_pb2 as governance
from massloop.views.status import status_of
from tests.support.walk import Walk, check


def walk(seed):
    walker = Walk(seed)
    world = walker.world
    for _ in range(250):
        walker.step()
        check(world)
    if seed % 5 == 0:
        world.act(governance.MandateRevoked())
    walker.settle()

    assigned = [e for e in world.accepted if e.HasField("work_assigned")]
    attempts = [(e.run, e.work_assigned.work.id, e.work_assigned.attempt) for e in assigned]
    assert len(set(attempts)) == len(attempts)
    done = [
        (e.run, e.attempt.work)
        for e in world.accepted
        if e.HasField("attempt")
        and e.WhichOneof("payload") not in ("work_failed", "handoff_checked")
    ]
    assert len(set(done)) == len(done)

    ledger = Ledger(lambda mandate: world.log)
    audit = DecisionCheck(Findings(), Findings(), Counter())
    ledger.inspector = audit.before
    for event, _ in ledger.read(world.state.id):
        audit.after(event)
    assert (audit.problems.listed, audit.caveats.listed) == ([], [])
    assert not [stop for stop in world.payloads("run_stopped") if "never allowed" in stop.detail]
    live = [status_of(world.state, run) for run in world.state.runs.values()]
    assert [status_of(*found) for found in ledger.runs()] == live


@pytest.mark.parametrize("seed", range(30))
def test_any_legitimate_history_folds_ends_and_replays(seed):
    walk(seed)
