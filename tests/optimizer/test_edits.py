import pytest
from pydantic import TypeAdapter

from massloop.adapters.models.structured import UnusableAnswerError
from massloop_optimizer.edits import Edit, apply_edits
from tests.support.proposals import agent, team

ROWS = {"type": "integer", "minimum": 1}
CHECK = {"name": "no_leak", "claim": "split"}
BOUND = {"field": "sharpe", "below": 10}
GATED = agent("a", contract={"checks": [CHECK], "bounds": [BOUND]})
RETURN = {"from": "c", "to": "a", "when": {"required": ["redo"]}, "times": 2}
LOOP = team(*"abc", hops=["ab", "bc", RETURN])


def edited(workflow, *edits):
    return apply_edits(workflow, TypeAdapter(list[Edit]).validate_python(edits))


def test_edits_build_a_contract_in_order():
    assert edited(
        team("a", "b"),
        {"edit": "set_role", "agent": "b", "role": "Auditor"},
        {"edit": "require_file", "agent": "b", "path": "./x.csv"},
        {"edit": "require_file", "agent": "b", "path": "x.csv"},
        {"edit": "add_check", "agent": "b", "check": {"name": "no_leak", "file": "x.csv"}},
        {"edit": "add_check", "agent": "b", "check": CHECK},
        {"edit": "add_bound", "agent": "b", "bound": BOUND},
    ) == team("a", agent("b", role="Auditor", contract=GATED["contract"] | {"files": ["x.csv"]}))


def test_checks_and_bounds_can_be_removed():
    removals = [
        {"edit": "remove_check", "name": "a/no_leak"},
        {"edit": "remove_bound", "name": "a/sharpe"},
    ]
    assert edited(team(GATED), *removals) == team("a")
    for removal in removals:
        with pytest.raises(UnusableAnswerError, match="there is no a/"):
            edited(team("a"), removal)


def test_a_report_field_that_stays_keeps_its_constraints():
    before = team(agent("a", contract={"report": {"properties": {"rows": ROWS, "old": {}}}}))
    fields = [{"name": "rows", "type": "integer"}, {"name": "ok", "type": "boolean"}]
    after = edited(before, {"edit": "set_report", "agent": "a", "fields": fields})
    assert after.agents[0].contract.report == {
        "type": "object",
        "required": ["rows", "ok"],
        "properties": {"rows": ROWS, "ok": {"type": "boolean"}},
    }


def test_a_new_agent_is_wired_in_under_a_free_id():
    after = edited(team("a", "b"), {"edit": "add_agent", **agent("a"), "after": "a", "before": "b"})
    assert after == team(
        "a", "a_2", "b", hops=[{"from": "a", "to": "a_2"}, {"from": "a_2", "to": "b"}]
    )


def test_an_agent_put_before_a_cycle_leaves_its_return_as_it_was():
    loop = team("a", "b", hops=["ab", "ba"])
    after = edited(loop, {"edit": "add_agent", **agent("c"), "before": "b"})
    assert after.returns() == loop.returns()


def test_tools_and_the_reading_can_be_set_and_cleared():
    tools, reading = {"edit": "set_tools", "agent": "a"}, {"edit": "set_reading"}
    after = edited(team("a"), tools | {"tools": []}, reading | {"reading": "Push it."})
    assert after == team(agent("a", tools=[]), reading="Push it.")
    assert edited(after, tools, reading) == team("a")


def test_removing_an_agent_joins_its_neighbours():
    assert edited(LOOP, {"edit": "remove_agent", "agent": "b"}) == team(*"ac", hops=[RETURN, "ac"])


def test_a_return_goes_with_its_cycle():
    assert edited(LOOP, {"edit": "remove_hop", "hop": "a -> b"}) == team(*"abc", hops=["bc"])


def test_a_hop_can_be_moved_and_a_return_keeps_its_condition():
    move = {"edit": "move_hop", "hop": "a -> b", "to": "b -> a"}
    assert edited(team("a", "b", hops=["ab"]), move) == team("a", "b", hops=["ba"])
    after = edited(LOOP, {"edit": "move_hop", "hop": "c -> a", "to": "c -> b"})
    assert after == team(*"abc", hops=["ab", "bc", RETURN | {"to": "b"}])


def test_an_agent_that_is_removed_is_no_longer_seen():
    seeing = edited(team(*"abc"), {"edit": "set_sees", "agent": "c", "sees": ["a", "b"]})
    assert edited(seeing, {"edit": "remove_agent", "agent": "a"}).agents[-1].sees == ("b",)


def test_a_written_exemplar_reports_as_the_contract_wants():
    written = {"edit": "write_exemplar", "agent": "a", "prompt": "Count.", "reports": '{"rows": 2}'}
    before = team(agent("a", contract={"report": {"type": "object"}}))
    (exemplar,) = edited(before, written | {"path": "x", "content": "2"}).agents[0].exemplars
    assert [call.arguments for call in exemplar.calls] == [
        {"path": "x", "content": "2"},
        {"report": {"rows": 2}},
    ]


def test_hops_and_returns_can_be_added():
    back = {"edit": "add_return", "hop": "c -> a", "when": RETURN["when"], "times": 2}
    assert edited(team(*"abc", hops=["ab"]), {"edit": "add_hop", "hop": "b -> c"}, back) == LOOP
