import pytest
from pydantic import ValidationError

from massloop.domain.contract import Contract
from massloop.domain.documents import clip
from massloop.domain.schemas import violation
from massloop.domain.workflow import Exemplar, Workflow


def team(names, *hops):
    return Workflow(
        agents=[{"id": name, "role": "r", "instruction": "i"} for name in names],
        hops=[{"from": hop[0], "to": hop[1]} if isinstance(hop, str) else hop for hop in hops],
    )


@pytest.mark.parametrize(
    ("names", "hops", "returns"),
    [
        ("abc", ["ab", "bc"], []),
        ("cba", ["ab", "bc", "cb"], ["cb"]),
        ("abc", ["ca", "ab", "bc"], ["ca"]),
        ("abcd", ["ab", "ac", "bd", "cd", "dd"], ["dd"]),
        ("abc", ["ac", "bc", "cb"], ["cb"]),
        ("abc", ["cb", "bc", "ac"], ["cb"]),
        ("abc", ["ba", "ac", "cb"], ["ba"]),
        ("abc", ["ba", "cb", "ab", "bc"], ["ba", "cb"]),
        ("abc", ["ac", {"from": "b", "to": "c", "times": 2}, "cb"], ["bc"]),
        ("ab", [{"from": "a", "to": "b", "when": {}}, "ba"], ["ab"]),
    ],
)
def test_the_hop_that_closes_a_cycle_is_a_return(names, hops, returns):
    assert [hop.source + hop.target for hop in team(names, *hops).returns()] == returns


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["aa"], "two agents"),
        ([["orchestrator"]], "is taken"),
        (["ab", "ax"], "names x"),
        (["ab", "ab", "ab"], "twice"),
        (["ab", {"from": "a", "to": "b", "times": 2}], "does not return"),
    ],
)
def test_a_broken_team_is_refused(arguments, message):
    with pytest.raises(ValidationError, match=message):
        team(*arguments)


def doubling(levels):
    parts = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 4} for n in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": {**parts, f"d{levels}": {}}}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"files": ["../x"]}, "inside the workspace"),
        ({"files": ["/etc/x"]}, "inside the workspace"),
        ({"checks": [{"name": "c"}]}, "exactly one"),
        ({"checks": [{"name": "c", "run": "x", "pattern": "y"}]}, "need a file"),
        ({"checks": [{"name": "c", "file": "x", "pattern": "("}]}, "not a regular"),
        ({"checks": [{"name": "c", "file": "x", "pattern": "((a{999}){999}){999}"}]}, "repeats"),
        ({"checks": [{"name": "c", "run": "x"}] * 2}, "two checks"),
        ({"bounds": [{"field": "x"}]}, "needs above"),
        ({"report": {"type": "text"}}, "not a JSON Schema"),
        ({"report": {"$ref": "other.json"}}, "inside the schema"),
        ({"report": {"$defs": {"a": {"$ref": "#/$defs/a"}}}}, "leads back"),
        ({"report": doubling(8)}, "over 5000 parts"),
    ],
)
def test_a_broken_contract_is_refused(fields, message):
    with pytest.raises(ValidationError, match=message):
        Contract(**fields)


def test_a_schemas_references_are_followed():
    schema = {"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"minimum": 1}}}
    report = Contract(report=schema).report
    assert (violation(report, {"n": 1}), violation(report, {"n": 0})[:3]) == ("", "$.n")


def test_ordinary_counted_repeats_are_allowed():
    stamp = r"^\d{4}-\d{2}-\d{2}T\d{2}:\d{2}:\d{2} [0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-\w{12}$"
    assert Contract(checks=[{"name": "c", "file": "x", "pattern": stamp}]).checks


@pytest.mark.parametrize("limit", [0, 5, 15, 50])
def test_clipped_text_fits(limit):
    assert len(clip("x" * 100, limit)) == limit


def test_the_fields_of_text_agents_leave_other_workflows_as_they_were_stored():
    exemplar = {"prompt": "p", "calls": [{"tool": "finish", "arguments": {}}]}
    agent = {"id": "a", "role": "r", "instruction": "i", "exemplars": [exemplar]}
    assert Workflow(agents=[agent]).digest() == (
        "sha256:427367f21c4fd65923637a87adfe79bed847504db09d8bd0bfdda1da798f31ab"
    )


@pytest.mark.parametrize("shown", [{}, {"reply": "r", "calls": [{"tool": "run", "arguments": {}}]}])
def test_an_exemplar_has_a_reply_or_calls(shown):
    with pytest.raises(ValidationError, match="exactly one of `reply` and `calls`"):
        Exemplar(prompt="p", **shown)
