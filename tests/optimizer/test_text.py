"""What the optimizer proposes for text tasks."""

import json

import pytest

from massloop.domain.task import Task
from massloop.v1.work_pb2 import TRIAL_RESULT_FIRST, Feedback
from tests.support.designs import compiled, instructing
from tests.support.jobs import store_in
from tests.support.proposals import agent, editing, proposed, team, writing
from tests.support.scripted_episode import FakeSandbox, job_for, run

CHOICES = ("billing", "bug")
FIELDS = {"instruction": "Name the category.", "text": {"input": "It crashed.", "choices": CHOICES}}
TASK = Task(id="t", **FIELDS)
NO_TOOLS = {"episode": {"tools": []}}


def designed(folder, prompts=None, **design):
    return compiled(folder, prompts or {}, task=TASK, settings=NO_TOOLS, **design)


def episode(folder, workflow, row, replies):
    left = iter(replies)
    task = {**FIELDS, "id": row, "text": {"input": f"Ticket {row}", "choices": CHOICES}}
    return run(job_for(folder, lambda _: next(left), workflow, task=task)).finished


@pytest.mark.parametrize(
    ("design", "calls"),
    [
        ({}, 1),
        ({"aggregate": 3}, 3),
        ({"reflect": 2}, 2),
        ({"summarise": 2}, 3),
        ({"debate": 1}, 3),
        ({"decompose": 2}, 4),
        ({"summarise": 1, "decompose": 3, "aggregate": 3}, 8),
        ({"summarise": 1, "reflect": 1, "debate": 1, "aggregate": 3}, 10),
    ],
)
def test_a_design_is_a_team_of_single_calls_that_gives_an_answer(tmp_path, design, calls):
    def reply(request):
        said = {"feedback": "Fine.", "approved": True, "facts": "A crash."}
        said |= {f"question_{number}": "What broke?" for number in (1, 2, 3)}
        return "bug" if request.choices else json.dumps(said)

    workflow = designed(tmp_path, **design)
    assert not any(each.needs_workspace or each.branch for each in workflow.agents)
    rollout = run(job_for(tmp_path, reply, workflow, task=FIELDS))
    assert (rollout.episode.answer, len(rollout.requests)) == ("bug", calls)
    assert not any(failed for _, failed in rollout.handoffs)
    solving = [each for each in rollout.requests if "Role: Solver" in each.messages[0].content]
    assert all(request.choices for request in solving)


def test_exemplars_are_the_replies_that_won_each_with_another_answer(tmp_path):
    voting = designed(tmp_path, aggregate=3)
    rows = {"r1": ["bug"] * 3, "r2": ["bug"] * 3, "r3": ["bug", "billing", "billing"]}
    trajectories = [episode(tmp_path, voting, *row).trajectory for row in rows.items()]
    for seed in range(5):
        tuned = designed(
            tmp_path, tune=["predictor"], trajectories=trajectories, exemplars=3, seed=seed
        )
        shown = sorted((e.reply, e.prompt, e.not_for) for e in tuned.agents[0].exemplars)
        assert shown[0] == ("billing", "Ticket r3", "r3")
        assert shown[1:] in ([("bug", "Ticket r1", "r1")], [("bug", "Ticket r2", "r2")])


def test_an_instruction_is_written_from_the_shared_instruction_and_some_inputs(tmp_path):
    model, tasks = instructing("Look for the cause."), [store_in(tmp_path).put_document(TASK)] * 2
    tuned = designed(tmp_path, model=model, tune=["predictor"], instruct=True, tasks=tasks)
    prompt = model.requests[0].messages[1].content
    assert (prompt.count("Name the category."), prompt.count("It crashed.")) == (1, 2)
    assert tuned.agents[0].instruction == "Look for the cause."


@pytest.mark.parametrize(("max_tokens", "shown"), [(64, False), (4_096, True)])
def test_only_a_model_with_room_to_use_them_is_shown_the_choices(tmp_path, max_tokens, shown):
    model, tasks = instructing("Look for the cause."), [store_in(tmp_path).put_document(TASK)]
    design = {"tune": ["predictor"], "instruct": True, "tasks": tasks}
    compiled(
        tmp_path, {}, model, task=TASK, settings={"search": {"max_tokens": max_tokens}}, **design
    )
    assert ("billing" in model.requests[0].messages[1].content) == shown


def test_the_counter_of_choices_is_not_reworded(tmp_path):
    tuned = designed(tmp_path, aggregate=3, tune=["aggregate"], instruct=True)
    assert tuned == designed(tmp_path, aggregate=3)


def test_a_users_team_is_tried_whole_and_its_predictor_is_one_who_answers(tmp_path):
    own = team(agent("a", instruction="Mine."), agent("z", sees=["a"], picks=True), hops=["az"])
    assert designed(tmp_path, {"predictor": own}) == own
    assert designed(tmp_path, {"predictor": own}, reflect=1).agents[0].instruction == "Mine."


def test_the_execute_block_runs_the_reply(tmp_path):
    def reply(request):
        return json.dumps({"feedback": "", "approved": True}) if request.schema else "print(18)"

    task, ran = {**FIELDS, "text": {"input": "Twice nine?"}}, []
    workflow = compiled(tmp_path, {}, task=TASK, execute=True, aggregate=3)
    sandbox = FakeSandbox(
        lambda c: ran.append((c.script, (c.workspace / "answer.txt").read_text()))
    )
    rollout = run(job_for(tmp_path, reply, workflow, task=task), sandbox)
    assert ran == [("python answer.txt", "print(18)")] * 3
    assert rollout.files == {"answer.txt": b"print(18)"}


@pytest.mark.parametrize("max_tokens", [96, 4_096])
@pytest.mark.parametrize("incumbent", [None, team("a", "b", hops=["ab"])])
def test_no_file_tool_or_command_is_offered(tmp_path, incumbent, max_tokens):
    for iteration in range(4):
        search, work = {"max_tokens": max_tokens}, {"iteration": iteration}
        result = proposed(tmp_path, "", incumbent, task=TASK, search=search, work=work)
        schema = json.dumps(result.requests[0].schema)
        assert not [
            key for key in ("file", "files", "path", "tools", "run") if f'"{key}"' in schema
        ]
        assert "It crashed." in result.prompt
        assert "workspace" not in result.prompt


def test_files_that_a_server_let_through_are_refused(tmp_path):
    answer = writing(agent("a", contract={"files": ["notes.md"]}))
    assert "no files or tools" in proposed(tmp_path, answer, None, task=TASK).problem


def test_an_edit_adds_a_pair_from_an_episode_or_makes_one_up(tmp_path):
    solo = team("a")
    finished, digest = episode(tmp_path, solo, "t", ["bug"]), store_in(tmp_path).put_document(solo)
    history = [Feedback(result=TRIAL_RESULT_FIRST, workflow=digest, episode=finished.episode)]
    answer = editing(
        {"edit": "add_exemplar", "episode": "a/trial-0"},
        {"edit": "write_exemplar", "agent": "a", "prompt": "Refund me.", "reply": "billing"},
    )
    exemplars = (
        proposed(tmp_path, answer, solo, history=history, task=TASK).workflow.agents[0].exemplars
    )
    assert [(each.prompt, each.reply) for each in exemplars] == [
        ("Ticket t", "bug"),
        ("Refund me.", "billing"),
    ]


def test_an_agent_can_be_given_the_users_tool_and_be_held_to_calling_it(tmp_path):
    tool = {"name": "find", "description": "Find an order.", "parameters": {}}
    tools = [{"python": "shop:find", "offers": [tool | {"side_effects": False}]}]
    check = {"name": "guessed", "called": "find", "arguments": '{"required": ["number"]}'}
    edits = editing(
        {"edit": "set_tools", "agent": "a", "tools": ["find"]},
        {"edit": "add_check", "agent": "a", "check": check},
    )
    settings = {"tools": tools, "episode": {"tools": ["find"]}, "task": TASK}
    result = proposed(tmp_path, edits, team(agent("a", tools=[])), **settings)
    (changed,) = result.workflow.agents
    assert changed.tools == ("find",)
    assert changed.contract.checks[0].arguments == {"required": ["number"]}
    assert "Find an order." in result.requests[0].messages[0].content
    assert '"called": {"type": "string", "enum": ["find"]' in json.dumps(result.requests[0].schema)
