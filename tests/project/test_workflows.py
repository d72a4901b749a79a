import pytest

from massloop.errors import UpgradeError

AGENT = "agents:\n  - id: 007\n    role: no\n    instruction: 2024-03-01\n"


def agent_of(project, more):
    return project.write({"tasks/a/workflow.yaml": AGENT + more}).load().tasks[0].workflow.agents[0]


def test_text_stays_text_and_empty_sections_are_the_defaults(project):
    agent = agent_of(project, "    contract:\nhops:\nformat: 1")
    assert (agent.id, agent.role, agent.instruction) == ("007", "no", "2024-03-01")
    assert agent.contract.files == ()


def test_a_schema_has_the_types_of_json(project):
    values = "[yes, no, 007, 2024-03-01, '1', 1, 1.0, -.5, 1e-4, true, null]"
    report = agent_of(project, f"    contract: {{report: {{enum: {values}}}}}").contract.report
    expected = ["yes", "no", "007", "2024-03-01", "1", 1, 1.0, -0.5, 0.0001, True, None]
    assert repr(report["enum"]) == repr(expected)


def test_an_exemplars_arguments_are_text_but_for_a_report(project):
    calls = (
        "[{tool: write_file, arguments: {path: a, content: 1.10}},"
        " {tool: finish, arguments: {report: {rows: 3}}}]"
    )
    exemplar = agent_of(project, f"    exemplars: [{{prompt: p, calls: {calls}}}]").exemplars[0]
    assert [call.arguments for call in exemplar.calls] == [
        {"path": "a", "content": "1.10"},
        {"report": {"rows": 3}},
    ]


@pytest.mark.parametrize(
    ("more", "line", "message"),
    [
        ("    contract:\n      file: [a]", 6, "in agents[0].contract. Did you mean files?"),
        ("    contract: {files: [../a]}", 5, "must be a path inside the workspace"),
        ("    contract: {report: {type: objet}}", 5, "not a JSON Schema"),
        ("    contract: {report: {$ref: 'http://h/s'}}", 5, "must point inside the schema"),
        ("    contract:\n      checks:\n      - name: c\n        run: ! grep x a", 8, "YAML tag"),
        ("    contract: {bounds: [{field: f, below: true}]}", 5, "must be a number"),
        ("    exemplars: [{prompt: p, calls: [{tool: x, arguments: {}}]}]", 5, "finish, delegate"),
        ("  - id: b\n    instruction: i", 5, "agents[1].role is missing"),
        ("hops: [{from: '007', too: b}]", 5, "Did you mean to?"),
        ("hops: [{from: '007', to: b}]", 1, "a hop names b"),
    ],
)
def test_a_mistake_gets_its_line_and_cause(project, more, line, message):
    refusal = project.write({"tasks/a/workflow.yaml": AGENT + more}).refusal()
    assert refusal.startswith(f"tasks/a/workflow.yaml:{line}: ")
    assert message in refusal


def test_a_first_workflow_must_be_within_the_runs_limits(project):
    agent_of(project, "    tools: [run]\n  - {id: b, role: r, instruction: i}")
    assert "2 agents, and the limit is 1" in project.refusal("search.max_agents=1")
    assert "wants the tool run" in project.refusal("episode.tools=[read_file]")


def test_a_later_format_asks_for_an_upgrade(project):
    with pytest.raises(UpgradeError, match=r"workflow\.yaml:5"):
        agent_of(project, "format: 2")


def test_a_tasks_contract_may_ask_things_of_the_final_report(project):
    text = "report: {type: object}\nchecks: [{name: c, claim: ok}]\nbounds: [{field: f, below: 1}]"
    contract = project.write({"tasks/a/contract.yaml": text}).load().tasks[0].contract
    assert (contract.checks[0].kind, contract.bounds[0].below) == ("claim", 1)
