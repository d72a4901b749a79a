import asyncio

import pytest

from massloop.domain.workflow import Workflow
from massloop.v1.governance_pb2 import ChangeClass
from massloop.v1.work_pb2 import ReviewWork, Work
from massloop_authority.review import review_change
from tests.support.jobs import make_job, store_in


@pytest.mark.parametrize(
    ("before", "limits", "expected"),
    [
        ("Clerk", {}, "WITHIN_MANDATE"),
        (None, {}, "SCOPE_AFFECTING"),
        ("Clerk", {"tools": []}, "MANDATE_EXCEEDING"),
        ("Clerk", {"max_agents": 1}, "MANDATE_EXCEEDING"),
    ],
)
def test_a_proposal_is_held_to_the_limits_of_its_work(tmp_path, before, limits, expected):
    def stored(role):
        agents = [{"id": n, "role": role, "instruction": "i", "tools": ["run"]} for n in "ab"]
        return store_in(tmp_path).put_document(Workflow(agents=agents))

    limits = {"max_agents": 2, "tools": ["run"], **limits}
    review = ReviewWork(before=before and stored(before), after=stored("Auditor"), **limits)
    found = asyncio.run(review_change(make_job(tmp_path, Work(review=review))))
    assert ChangeClass.Name(found.change_class) == f"CHANGE_CLASS_{expected}"
