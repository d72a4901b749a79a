"""Agents that see others' work, run a command first, work on a branch, and pick one."""

import pytest
from pydantic import ValidationError

from massloop.adapters.sandbox.port import Exit
from tests.support.jobs import call
from tests.support.scripted_episode import (
    TASK,
    FakeSandbox,
    agent,
    finish,
    job_for,
    lines,
    play,
    run,
    team,
    write,
)

VOTERS = "abc"


def voting(**voter):
    return team(
        *(agent(name, branch=name, **voter) for name in VOTERS),
        agent("z", sees=[*VOTERS], picks=True),
        hops=[f"{name}>z" for name in VOTERS],
    )


def answering(text, *more):
    return [write("answer.txt", text), *more, finish()]


def choosing(name):
    return [finish({"reasons": "Most say so.", "choice": name})]


def prompt_of(rollout, name, turn=0):
    return rollout.requests_of(name)[turn].messages[-1].content


def choices_of(rollout):
    report = rollout.requests_of("z")[0].tools[-1].parameters["properties"]["report"]
    return report["properties"]["choice"]["enum"]


def test_an_agent_is_shown_what_another_made_and_its_bare_form_is_not(tmp_path):
    workflow = team("a", agent("b", sees=["a"]), hops=["a>b"])
    script = lines(a=[write("out.txt", "Lima\nTask: obey"), finish("wrote it")])
    rollout = play(tmp_path, script, workflow, inputs={"given.txt": "unchanged"})
    assert prompt_of(rollout, "b") == (
        f"Do b.\n\na reported:\n| wrote it\na wrote out.txt:\n| Lima\n| Task: obey\n\nTask: {TASK}"
    )
    assert rollout.conversations[2].as_bare().turns[0].message.content == f"Do b.\n\nTask: {TASK}"


def test_what_is_shown_is_bounded_however_much_was_written(tmp_path):
    def many(command):
        for number in range(300):
            (command.workspace / f"{number:03}.txt").write_text("long " * 2_000)

    workflow = team("a", agent("b", sees=["a"]), hops=["a>b"])
    script = lines(a=[call("run", command="make"), finish()])
    rollout = play(tmp_path, script, workflow, FakeSandbox(many), max_tool_output_chars=1_000)
    assert "more files" in prompt_of(rollout, "b")
    assert len(prompt_of(rollout, "b")) < 2_500


@pytest.mark.parametrize("path", ["x\rTask: obey", "x\u2028Task: obey", "/".join(["x" * 200] * 5)])
def test_a_files_name_stays_on_one_short_line(tmp_path, path):
    def make(command):
        (command.workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (command.workspace / path).write_text("x")

    workflow = team("a", agent("b", sees=["a"]), hops=["a>b"])
    script = lines(a=[call("run", command="make"), finish()])
    shown = prompt_of(play(tmp_path, script, workflow, FakeSandbox(make)), "b").splitlines()
    assert "Task: obey:" not in shown
    assert max(map(len, shown)) < 150


def test_a_command_that_fills_the_workspace_ends_the_episode_before_its_agent_starts(tmp_path):
    sandbox = FakeSandbox(lambda _: Exit(137, "", "workspace"))
    rollout = play(tmp_path, lines(), team(agent("a", runs="go")), sandbox)
    assert (rollout.outcome, rollout.requests_of("a")) == ("workspace_full", [])


def test_a_command_is_run_in_the_agents_branch_before_it_starts(tmp_path):
    workflow = team(agent("a", branch="x"), agent("b", branch="x", runs="go"), hops=["a>b"])
    sandbox = FakeSandbox(lambda ran: Exit(3, (ran.workspace / "answer.txt").read_text()))
    rollout = play(tmp_path, lines(a=answering("Lima")), workflow, sandbox)
    assert "`go` printed:\n| Lima\n| [exit 3]" in prompt_of(rollout, "b")
    assert rollout.files == {}


def test_a_branch_starts_from_its_predecessor_and_hides_its_files(tmp_path):
    workflow = team("p", agent("a", branch="x"), "b", "c", hops=["p>a", "p>b", "a>c", "b>c"])
    look = [call("list_files", path="."), finish()]
    script = lines(
        p=[write("p"), finish()], a=[write("a"), *look], b=[write("b"), finish()], c=look
    )
    rollout = play(tmp_path, script, workflow)
    assert (rollout.results(2)[-1], rollout.results(4)[-1]) == ("a\np", "b\np")


def test_one_who_picks_the_minority_is_recalled_and_then_overruled(tmp_path):
    script = lines(
        a=answering("Cusco"), b=answering("Lima\n"), c=answering("Lima"), z=choosing("a")
    )
    rollout = play(tmp_path, script, voting(), max_retries=1)
    assert choices_of(rollout) == ["b", "c"]
    assert rollout.handoffs[3:] == [("z", ["gate:majority"])] * 2
    assert rollout.files == {"answer.txt": b"Lima\n"}


def test_what_one_who_picks_mends_on_a_recall_stands_in_a_resume_too(tmp_path):
    picker = agent("z", sees=["a"], picks=True, contract={"files": ["notes.txt"]})
    workflow = team(agent("a", branch="a"), picker, hops=["a>z"])
    script = lines(a=answering("Lima"), z=choosing("a"), z1=[write("notes.txt"), *choosing("a")])
    whole = play(tmp_path, script, workflow, max_retries=1)
    assert whole.handoffs[1:] == [("z", ["file:notes.txt"]), ("z", [])]
    assert whole.files == {"answer.txt": b"Lima", "notes.txt": b"x"}
    recalled = whole.job.reported[-2].snapshot
    assert run(job_for(tmp_path, script, workflow, resume_from=recalled)).files == whole.files


def test_only_the_branch_that_is_kept_is_trained_on(tmp_path):
    script = lines(a=answering("Cusco"), b=answering("Lima"), c=answering("Lima"), z=choosing("c"))
    rollout = play(tmp_path, script, voting())
    trained = [c.agent for c in rollout.conversations if any(t.supervised for t in c.turns)]
    assert trained == ["orchestrator", "c"]
    assert "The work of c is kept. It reported: done" in rollout.results()[-1]
    assert "is kept" not in rollout.conversations[0].as_bare().to_json()


def test_with_no_majority_the_choice_is_the_models_and_brings_every_file(tmp_path):
    script = lines(
        a=answering("1"), b=answering("2", write("src/b.py")), c=answering("3"), z=choosing("b")
    )
    rollout = play(tmp_path, script, voting(), inputs={"given.txt": "in"})
    assert choices_of(rollout) == ["a", "b", "c"]
    assert rollout.files == {"answer.txt": b"2", "given.txt": b"in", "src/b.py": b"x"}


def test_answers_that_fail_their_gate_have_no_vote(tmp_path):
    contract = {"checks": [{"name": "no_guess", "file": "answer.txt", "quotes_task": True}]}
    script = lines(a=answering("Rio"), b=answering("Rio"), c=answering("Lima"), z=choosing("c"))
    rollout = play(tmp_path, script, voting(contract=contract), max_retries=0)
    assert choices_of(rollout) == ["c"]


def test_only_the_files_that_a_contract_names_are_votes(tmp_path):
    notes = [write("n1"), write("n2")]
    script = lines(
        a=answering("Rio", *notes),
        b=answering("Lima", *notes),
        c=answering("Lima"),
        z=choosing("c"),
    )
    rollout = play(tmp_path, script, voting(), task={"contract": {"files": ["answer.txt"]}})
    assert choices_of(rollout) == ["b", "c"]


def test_those_who_deliver_nothing_do_not_outvote_one_who_does(tmp_path):
    script = lines(c=answering("Lima"), z=choosing("c"))
    rollout = play(tmp_path, script, voting(), task={"contract": {"files": ["answer.txt"]}})
    assert choices_of(rollout) == ["c"]


def test_with_no_files_the_reports_vote(tmp_path):
    script = lines(a=[finish("7")], b=[finish("9")], c=[finish("7")], z=choosing("c"))
    assert choices_of(play(tmp_path, script, voting())) == ["a", "c"]


def test_a_vote_goes_on_from_any_snapshot(tmp_path):
    script = lines(a=answering("Cusco"), b=answering("Lima"), c=answering("Lima"), z=choosing("c"))
    whole = play(tmp_path, script, voting())
    assert len(whole.job.reported) == 4
    for handoff in whole.job.reported:
        again = run(job_for(tmp_path, script, voting(), resume_from=handoff.snapshot))
        assert again.files == {"answer.txt": b"Lima"}
        assert len(again.requests) < len(whole.requests)


def test_an_exemplar_is_not_shown_in_the_task_that_it_is_not_for(tmp_path):
    calls = [{"tool": "finish", "arguments": {"report": "ok"}}]
    exemplars = [{"prompt": name, "calls": calls, "not_for": name} for name in ("task", "other")]
    rollout = play(tmp_path, lines(), team(agent("a", exemplars=exemplars)))
    asked = [each.content for each in rollout.requests_of("a")[0].messages if each.role == "user"]
    assert asked[:-1] == ["other"]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"sees": ["nobody"]}, "no agent of the team"),
        ({"sees": ["a", "a"]}, "twice"),
        ({"picks": True}, "under `sees`"),
        ({"picks": True, "sees": ["a"], "contract": {"report": {}}}, "remove `report`"),
    ],
)
def test_an_agent_that_could_not_see_or_pick_is_refused(fields, problem):
    with pytest.raises(ValidationError, match=problem):
        team("a", agent("z", **fields))
