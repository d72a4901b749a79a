import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from massloop.domain.contract import Contract
from massloop.domain.workflow import TOOLS, Agent, Hop, Workflow
from massloop.governance.changes import covering
from massloop.governance.classifier import AGENT_FIELDS, MAX_SUMMARY, WORKFLOW_FIELDS, classify
from massloop.governance.mandate import Standing
from massloop.v1.governance_pb2 import CHANGE_CLASS_MANDATE_EXCEEDING as EXCEEDING
from massloop.v1.governance_pb2 import CHANGE_CLASS_SCOPE_AFFECTING as SCOPE
from massloop.v1.governance_pb2 import CHANGE_CLASS_WITHIN_MANDATE as WITHIN
from massloop.v1.governance_pb2 import ChangeRequested

EXEMPLAR = {"prompt": "p", "calls": [{"tool": "finish", "arguments": {}}]}
CHECK = {"name": "no_gap", "report": {"const": 1}, "hint": "Fill it."}
OTHER = {"name": "no_leak", "claim": "split"}
RUN = {"name": "no_crash", "run": "python check.py"}
BOUND = {"field": "sharpe", "below": 10}
CONTRACT = {"files": ["x"], "report": {"const": 1}, "checks": [CHECK, OTHER], "bounds": [BOUND]}
BACK = {"from": "b", "to": "a", "when": {"const": 1}}
HOPS = [{"from": "a", "to": "b"}, BACK]


def agent(name, **fields):
    return {"id": name, "role": "r", "instruction": "i", **fields}


A, B = agent("a", contract=CONTRACT), agent("b")


def team(*agents, **fields):
    return Workflow(agents=agents or (A, B), **{"hops": HOPS, **fields})


def promising(**fields):
    return team(agent("a", contract=CONTRACT | fields), B)


CHANGES = {
    "": [team()],
    "wording": [
        team(A | {"role": "new"}, B | {"instruction": "new"}),
        team(A | {"exemplars": [EXEMPLAR]}, B),
        team(orchestrator_exemplars=[EXEMPLAR]),
    ],
    "contract_addition": [
        promising(files=["w", "x", "y"]),
        promising(checks=[CHECK, RUN, OTHER]),
        promising(bounds=[BOUND, BOUND | {"below": 5}]),
        team(A, B | {"contract": {"report": {}}}),
    ],
    "contract_change": [
        promising(files=["y"]),
        promising(checks=[CHECK, RUN]),
        promising(checks=[OTHER, CHECK]),
        promising(checks=[CHECK | {"hint": "Skip it."}, OTHER]),
        promising(checks=[CHECK | {"report": {"const": True}}, OTHER]),
        promising(bounds=[BOUND | {"below": 5}]),
        *(promising(report=new) for new in (None, {}, {"const": 1.0}, {"const": True})),
    ],
    "team": [
        team(B, A),
        team(A, B, agent("c")),
        team(A, hops=[]),
        team(hops=HOPS[:1]),
        team(hops=HOPS[::-1]),
        team(hops=[HOPS[0], BACK | {"times": 2}]),
        team(hops=[HOPS[0], BACK | {"when": {"const": True}}]),
    ],
    "tools": [team(A | {"tools": []}, B), team(A | {"tools": TOOLS}, B)],
    "reading": [team(reading="Push it.")],
    "reading wording": [team(A | {"role": "new"}, B, reading="Push it.")],
    "contract_addition team": [team(A, B, A | {"id": "c"})],
    "contract_change team": [team(B, hops=[])],
    "contract_addition contract_change team": [team(A | {"id": "c"}, B, hops=[])],
    "team tools": [team(A, B, agent("c", tools=["run"]))],
}


@pytest.mark.parametrize(
    ("aspects", "after"), [(key, after) for key, each in CHANGES.items() for after in each]
)
def test_a_change_has_the_aspects_in_which_it_differs(aspects, after):
    found = classify(team(), after, 10, TOOLS)
    assert (found.aspects, found.agents) == (aspects.split(), len(after.agents))
    assert found.change_class == (WITHIN if aspects in ("", "wording") else SCOPE)


def test_a_first_draft_is_never_within_the_mandate():
    found = classify(None, team(B, hops=[]), 10, TOOLS)
    assert (found.change_class, found.aspects) == (SCOPE, ["team"])
    assert classify(None, team(reading="r"), 10, TOOLS).aspects == [
        "contract_addition",
        "reading",
        "team",
    ]


def test_renaming_an_agent_does_not_shed_its_tool_list():
    before, after = team(agent("a", tools=[]), hops=[]), team(B, hops=[])
    assert classify(before, after, 10, TOOLS).aspects == ["team", "tools"]


@pytest.mark.parametrize("before", [None, team()])
@pytest.mark.parametrize(
    ("after", "limit"),
    [
        (team(A, B, agent("c")), "the limit is 2"),
        (team(A, B | {"tools": ["run"]}), "agent b wants the tool run"),
        (promising(checks=[RUN]), "check no_crash of agent a runs a new command"),
    ],
)
def test_a_change_past_a_limit_exceeds_the_mandate_and_names_it(before, after, limit):
    found = classify(before, after, 2, ["write_file"])
    assert found.change_class == EXCEEDING
    assert limit in found.summary


def test_without_the_run_tool_a_command_may_stay_but_not_change():
    before = promising(checks=[RUN])
    assert classify(before, team(before.agents[0], B | {"role": "x"}), 2, []).change_class == WITHIN
    altered = promising(checks=[RUN | {"run": "python other.py"}])
    assert classify(before, altered, 2, []).change_class == EXCEEDING


def test_a_summary_is_short_and_puts_wording_last():
    agents = [agent(f"agent_{number}") for number in range(50)]
    reworded = [each | {"role": "new"} for each in agents]
    reworded[25]["tools"] = []
    summary = classify(team(*agents, hops=[]), team(*reworded, hops=[]), 50, TOOLS).summary
    assert summary.startswith("changes the tools of agent_25; changes the role of agent_0")
    assert len(summary) == MAX_SUMMARY


@pytest.mark.parametrize(
    ("fields", "aspect"),
    [
        ({"sees": ["a", "b"]}, "team"),
        ({"branch": "y"}, "team"),
        ({"picks": True}, "team"),
        ({"runs": "make"}, "tools"),
    ],
)
def test_what_an_agent_sees_runs_or_picks_is_never_mere_wording(fields, aspect):
    def pair(**own):
        plain = {"role": "r", "instruction": "i"}
        last = Agent(id="b", **plain, **{"sees": ["a"], **own})
        return Workflow(agents=[Agent(id="a", branch="x", **plain), last])

    found = classify(pair(), pair(**fields), 2, TOOLS)
    assert (found.change_class, found.aspects) == (SCOPE, [aspect])


def test_the_classifier_has_been_taught_every_field():
    """When this fails, decide which aspect the new field is, in core/classifier.py."""
    assert set(Workflow.model_fields) == {*WORKFLOW_FIELDS, "agents"}
    assert set(Agent.model_fields) == {*AGENT_FIELDS, "id", "contract"}
    assert set(Contract.model_fields) == {"files", "report", "checks", "bounds"}
    assert set(Hop.model_fields) == {"source", "target", "when", "times"}


class LaterContract(Contract):
    later: int = 0


class LaterAgent(Agent):
    contract: LaterContract = LaterContract()
    later: int = 0


class LaterHop(Hop):
    later: int = 0


class LaterWorkflow(Workflow):
    agents: tuple[LaterAgent, ...]
    hops: tuple[LaterHop, ...]
    later: int = 0


@pytest.mark.parametrize(
    ("change", "aspect"),
    [
        ({"later": 1}, "team"),
        ({"agents": [A, B | {"later": 1}]}, "team"),
        ({"agents": [A, B | {"contract": {"later": 1}}]}, "contract_change"),
        ({"hops": [HOPS[0], BACK | {"later": 1}]}, "team"),
    ],
)
def test_a_field_of_a_later_release_is_neither_wording_nor_a_gain(change, aspect):
    fields = {"agents": [A, B], "hops": HOPS}
    found = classify(LaterWorkflow(**fields), LaterWorkflow(**fields | change), 10, TOOLS)
    assert (found.change_class, found.aspects) == (SCOPE, [aspect])


# An edit is (agent, field, value), with few values, so that edits often undo or overlap each other.
SCHEMAS = [None, {"const": 1}, {"const": 1.0}, {"const": True}]
VALUES = {
    "role": ["r", "s"],
    "tools": [None, [], ["write_file"], ["run"], ["read_file", "write_file"]],
    "files": [[], ["x"], ["y"], ["x", "y"], ["y", "x"]],
    "report": SCHEMAS,
    "checks": [[], [CHECK], [CHECK | {"hint": "h"}], [CHECK, OTHER], [CHECK, OTHER, RUN], [RUN]],
    "bounds": [[], [BOUND], [BOUND | {"below": 20}], [BOUND, BOUND | {"below": 20}]],
    "return": [*SCHEMAS, "none"],
    "join": [None],
    "leave": [None],
}
EDITS = st.tuples(
    st.sampled_from("abcde"),
    st.sampled_from([(field, value) for field in VALUES for value in VALUES[field]]),
)
START = team(A, B, hops=[])
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def edited(workflow, edits):
    fields = workflow.model_dump(mode="json")
    agents = {each["id"]: each for each in fields["agents"]}
    hops = {hop["from"]: hop for hop in fields["hops"]}
    for name, (field, value) in edits:
        subject = agents.setdefault(name, agent(name, contract={}))
        if field in ("role", "tools"):
            subject[field] = value
        elif field in Contract.model_fields:
            subject["contract"][field] = value
        elif field == "return" and value != "none":
            hops[name] = {"from": name, "to": name, "when": value}
        elif field != "join":
            hops.pop(name, None)
            if field == "leave" and len(agents) > 1:
                del agents[name]
    return Workflow(agents=list(agents.values()), hops=list(hops.values()))


def chain(edits, standing=None):
    """The workflows that come into force. With no standing grants, a person approves them all."""
    workflow = START
    for edit in edits:
        after = edited(workflow, [edit])
        found = classify(workflow, after, 4, ["write_file"])
        request = ChangeRequested(aspects=found.aspects, agents=found.agents)
        approved = standing is None or covering(standing, request)
        if found.change_class == WITHIN or (found.change_class == SCOPE and approved):
            yield workflow, after
            workflow = after


def rules(workflow):
    return {
        (each.id, part, json.dumps(rule))
        for each in workflow.agents
        for part, value in each.contract.model_dump(mode="json").items()
        for rule in (value if isinstance(value, list) else [value])
        if rule is not None
    }


@seeded
@given(st.lists(EDITS, min_size=5, max_size=15))
def test_no_edit_of_a_contract_a_hop_or_a_tool_list_is_within_the_mandate(edits):
    before = START
    for edit in edits:
        after = edited(before, [edit])
        old, new = (
            each.model_dump_json(exclude={"agents": {"__all__": {"role"}}})
            for each in (before, after)
        )
        assert (classify(before, after, 10, TOOLS).change_class == WITHIN) == (old == new)
        before = after


@seeded
@given(
    st.lists(EDITS, min_size=5, max_size=15),
    st.sampled_from([None, *(Standing(contracts="any", agents=n, tools=True) for n in (3, 50))]),
)
def test_no_chain_of_approved_changes_passes_a_limit(edits, standing):
    for _, after in chain(edits, standing):
        assert len(after.agents) <= min(4, standing.agents if standing else 4)
        assert {tool for each in after.agents for tool in each.tools or ()} <= {"write_file"}
        assert not any(each.contract.runs_commands for each in after.agents)


@seeded
@given(st.lists(EDITS, min_size=5, max_size=15))
def test_under_a_grant_of_additions_no_chain_loses_a_rule(edits):
    for before, after in chain(edits, Standing(contracts="additions", agents=50, tools=True)):
        assert rules(before) <= rules(after)
