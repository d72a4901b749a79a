import pytest

from massloop.adapters.artifacts.trees import with_file
from massloop.adapters.models.port import ContextOverflowError, Reply
from massloop.domain.conversation import Message
from massloop.domain.schemas import violation
from massloop.errors import OutageError
from massloop.governance.classifier import classify
from massloop.v1 import work_pb2
from massloop.v1.work_pb2 import Feedback
from tests.support.jobs import store_in
from tests.support.proposals import (
    REWORD,
    SOLO,
    TASK,
    agent,
    editing,
    lost_trial,
    proposed,
    team,
    writing,
)

RUN = {"edit": "add_check", "agent": "a", "check": {"run": "true", "name": "no_crash"}}
WHOLE = {"proposals": "whole"}
FILE_TOOLS = {"tools": ["write_file"]}


def test_an_edit_gives_a_stored_workflow_and_proposal(tmp_path):
    result = proposed(tmp_path, f"```json\n{editing(REWORD)}\n```")
    reworded = SOLO.agents[0].model_copy(update={"instruction": "Copy the city."})
    assert result.workflow == SOLO.model_copy(update={"agents": (reworded,)})
    assert (result.problem, result.proposal.rationale) == ("", "It may help.")
    assert "Worked example" not in result.prompt
    assert [line for line in result.prompt.splitlines() if line.startswith("#")] == [
        "# Task",
        "# The final workspace must meet",
        "# Incumbent (the best workflow so far)",
    ]


def test_a_whole_workflow_keeps_the_exemplars_of_agents_that_keep_their_id(tmp_path):
    report = '{"type": "object", "properties": {"when": {"const": null}}}'
    check = {"report": report, "name": "no_gap", "hint": None}
    contract = {"files": ["x.csv"], "report": report, "checks": [check], "bounds": []}
    hops = [
        {"from": "a", "to": "b", "when": None, "times": 1},
        {"from": "b", "to": "a", "when": '{"required": ["redo"]}', "times": 2},
    ]
    agents = [agent(name, tools=None, contract=contract) for name in "ab"]
    result = proposed(tmp_path, writing(*agents, hops=hops), search=WHOLE)
    answer = {"rationale": "", "reading": None, "agents": agents, "hops": hops}
    assert violation(result.requests[0].schema, answer) == ""
    a, b = result.workflow.agents
    assert (a.exemplars, b.exemplars) == (SOLO.agents[0].exemplars, ())
    assert result.workflow.orchestrator_exemplars == SOLO.orchestrator_exemplars
    assert b.contract.report == {"type": "object", "properties": {"when": {"const": None}}}
    assert result.workflow.returns()[0].when == {"required": ["redo"]}


def test_with_no_incumbent_it_drafts_a_whole_workflow(tmp_path):
    result = proposed(tmp_path, writing(agent("a")), incumbent=None)
    assert result.workflow == team("a")
    assert "agents" in result.requests[0].schema["properties"]


def test_a_draft_promises_the_tasks_files_and_not_its_inputs(tmp_path):
    inputs = with_file(store_in(tmp_path), None, "data.csv", b"1")
    task = TASK.model_copy(update={"inputs": inputs})
    agents = [agent(name, contract={"files": ["data.csv", f"{name}.txt"]}) for name in "ab"]
    answer = writing(*agents, hops=[{"from": "a", "to": "b"}])
    drafted = proposed(tmp_path, answer, incumbent=None, task=task).workflow
    assert [each.contract.files for each in drafted.agents] == [("a.txt",), ("b.txt", "answer.txt")]


CUT_OFF = Reply(Message(role="assistant", content=editing(REWORD)), "length", "m", 1, 4_096)


@pytest.mark.parametrize(
    ("answer", "options", "problem"),
    [
        ("", {}, "empty"),
        ("Add a reviewer.", {}, "not JSON"),
        ("[" * 5_000, {}, "not JSON"),
        (CUT_OFF, {}, "cut off"),
        (editing(), {}, "edits"),
        (editing({"edit": "rename"}), {}, "rename"),
        (editing(REWORD | {"agent": "z"}), {}, "no agent 'z'; the agents are a"),
        (editing(REWORD | {"instruction": "Work."}), {}, "same as the incumbent"),
        (editing({"edit": "require_file", "agent": "a", "path": "../x"}), {}, "inside the work"),
        (editing({"edit": "remove_agent", "agent": "a"}), {}, "at least 1"),
        (writing(agent("a")), {"search": WHOLE}, "same as the incumbent"),
        (writing(agent("b"), agent("b")), {"search": WHOLE}, "two agents have the id b"),
        (writing(agent("b", contract={"report": "rows"})), {"search": WHOLE}, "JSON Schema"),
        (writing(agent("b", tools=["browse"])), {"search": WHOLE}, "browse, which is no tool"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_invalid_answer_is_returned_with_its_problem(tmp_path, answer, options, problem):
    result = proposed(tmp_path, answer, **options)
    assert result.workflow is None
    assert problem in result.problem
    assert result.proposal.problem == result.problem
    assert len(result.requests) == (3 if "same as" in problem else 1)


def test_a_command_is_offered_only_with_the_run_tool(tmp_path):
    allowed = proposed(tmp_path, editing(RUN))
    assert allowed.workflow.agents[0].contract.runs_commands
    assert "'run'" in str(allowed.requests[0].schema)
    refused = proposed(tmp_path, editing(REWORD), allowed.workflow, episode=FILE_TOOLS)
    assert "'run'" not in str(refused.requests[0].schema)


@pytest.mark.parametrize("tokens", [96, 4_096])
@pytest.mark.parametrize(
    ("answer", "form", "limit"),
    [
        (editing(RUN), "edits", "a new command"),
        (editing({"edit": "add_agent", **agent("b")}), "edits", "the limit is 1"),
        (editing({"edit": "set_tools", "agent": "a", "tools": ["run"]}), "edits", "tool run"),
        (writing(agent("a", contract={"checks": [RUN["check"]]})), "whole", "a new command"),
        (writing(agent("a"), agent("b")), "whole", "the limit is 1"),
        (writing(agent("a", tools=["run"])), "whole", "tool run"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_proposal_past_a_limit_is_left_for_the_authority(tmp_path, answer, form, limit, tokens):
    search = {"proposals": form, "max_agents": 1, "max_tokens": tokens}
    result = proposed(tmp_path, answer, search=search, episode=FILE_TOOLS)
    assert result.problem == ""
    assert limit in classify(SOLO, result.workflow, 1, FILE_TOOLS["tools"]).summary


@pytest.mark.parametrize(
    ("tokens", "written", "reading"),
    [(4_096, "New", "New"), (4_096, None, None), (96, None, "Old")],
)
def test_a_whole_workflow_keeps_the_reading_unless_it_was_asked_for_one(
    tmp_path, tokens, written, reading
):
    answer, search = writing(agent("b"), reading=written), WHOLE | {"max_tokens": tokens}
    result = proposed(tmp_path, answer, team("a", reading="Old"), search=search)
    assert result.workflow.reading == reading


def test_a_workflow_that_was_tried_is_invalid(tmp_path):
    tried = proposed(tmp_path, editing(REWORD)).workflow
    history = [Feedback(iteration=4, result=work_pb2.TRIAL_RESULT_LOST, workflow=tried.digest())]
    assert "same as trial 4" in proposed(tmp_path, editing(REWORD), history=history).problem


@pytest.mark.parametrize(
    ("result", "problem"),
    [("REFUSED", ""), ("REJECTED", "it is the same as trial 1; try something new")],
)
def test_a_repeat_goes_to_the_authority_again_but_not_to_an_approver(tmp_path, result, problem):
    tried = proposed(tmp_path, editing(REWORD)).workflow
    history = [Feedback(iteration=1, result=f"TRIAL_RESULT_{result}", workflow=tried.digest())]
    assert proposed(tmp_path, editing(REWORD), history=history).problem == problem


def test_the_history_tells_what_was_refused_or_rejected_and_why(tmp_path):
    trials = [
        ("REJECTED", team("b"), "Too vague."),
        ("FIRST", SOLO, ""),
        ("REFUSED", team(agent("a", tools=["run"]), reading="Any way."), "it wants run"),
    ]
    history = [
        Feedback(
            iteration=number,
            result=f"TRIAL_RESULT_{result}",
            workflow=store_in(tmp_path).put_document(workflow),
            problem=problem,
        )
        for number, (result, workflow, problem) in enumerate(trials)
    ]
    prompt = proposed(tmp_path, "", history=history).prompt
    assert prompt.split("# History\n")[1].split("\n\n")[0].splitlines() == [
        'Trial 0: rejected by a person who must approve such changes, "Too vague."',
        ' Changed: {"b.role": "Worker", "b.instruction": "Work."}',
        "Trial 1: first",
        'Trial 2: refused and never run, since it exceeds what is allowed, "it wants run"',
        ' Changed: {"reading": "Any way.", "a.tools": ["run"], "a.exemplars": null}',
    ]


def test_the_history_tells_what_changed_what_failed_and_which_side_was_whose(tmp_path):
    last = team(agent("a", role="Clerk"))
    history = [
        Feedback(iteration=0, result=work_pb2.TRIAL_RESULT_FIRST, workflow=SOLO.digest()),
        lost_trial(store_in(tmp_path), 1, last),
        Feedback(iteration=2, result=work_pb2.TRIAL_RESULT_INVALID, problem="cut\noff"),
    ]
    prompt = proposed(tmp_path, "", last=last, history=history).prompt
    assert '# Last workflow tried\n{"agents": [{"id": "a", "role": "Clerk"' in prompt
    assert prompt.split("# History\n")[1].split("\n\n")[0].splitlines() == [
        "Trial 0: first",
        "Trial 1: lost",
        ' Changed: {"a.role": "Clerk", "a.exemplars": null}',
        " Episode: max_turns, 770 tokens, recalls: 1",
        ' Failed task checks: {"answer.txt": "missing"}',
        ' Handoffs: [{"agent": "a", "failed": {"no_leak": "overlap"}, "recalled": true}, "a"]',
        ' Judge (this trial is B): "Thin. False"',
        ' Judge (this trial is A): "Thin. True"',
        'Trial 2: invalid, "cut\\noff"',
    ]


def test_a_long_history_fits_the_context_with_the_latest_in_full(tmp_path):
    trial = lost_trial(store_in(tmp_path), 0, team("b"), "Thin. " * 900)
    history = [Feedback(iteration=n) for n in range(200)]
    for item in history:
        item.MergeFrom(trial)
    result = proposed(tmp_path, "", history=history, context=2_048, search={"max_tokens": 120})
    assert len(result.prompt) <= 3 * (2_048 - 120)
    assert "earlier trials are left out" in result.prompt
    assert "Judge" in result.prompt.split("Trial 199: lost")[1]

    def dense(request):
        if len(request.messages[1].content) > 3_000:
            raise ContextOverflowError("too long")
        return editing(REWORD)

    assert proposed(tmp_path, dense, history=history[:9]).workflow is not None


def test_an_outage_passes_through(tmp_path):
    def down(_):
        raise OutageError("down")

    with pytest.raises(OutageError):
        proposed(tmp_path, down)


def test_a_small_allowance_gets_other_edits_in_each_of_three_iterations(tmp_path):
    offered = []
    for count in range(3):
        result = proposed(tmp_path, "", history=[Feedback()] * count, search={"max_tokens": 120})
        variants = result.requests[0].schema["properties"]["edits"]["items"]["anyOf"]
        offered += [variant["properties"]["edit"]["enum"][0] for variant in variants]
    assert len(offered) == len(set(offered)) == 6


@pytest.mark.parametrize("part", ["workflow", "episode", "verdict"])
def test_a_search_goes_on_after_part_of_an_earlier_trial_is_erased(tmp_path, part):
    store = store_in(tmp_path)
    trial = lost_trial(store, 1, team(agent("a", role="Clerk")))
    store.delete(getattr(trial, part))
    answer = editing({"edit": "set_role", "agent": "a", "role": "Scribe"})
    found = proposed(tmp_path, answer, history=[trial])
    assert found.workflow.agents[0].role == "Scribe"
    assert "Trial 1: lost" in found.prompt


def test_it_is_told_what_the_judge_weighs(tmp_path):
    assert "on correctness first, then coverage" in proposed(tmp_path, "").prompt
    prompt = proposed(tmp_path, "", judge={"rubric": "Cite the policy."}).prompt
    assert "Cite the policy." in prompt
    assert "rigour" not in prompt
