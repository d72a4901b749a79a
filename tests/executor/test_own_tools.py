"""Episodes in which agents call a user's tools, and what is left to train on."""

import json

import pytest

from massloop.domain.conversation import Trajectory
from massloop_optimizer.exemplars import successes
from tests.support.jobs import call
from tests.support.scripted_episode import agent, finish, job_for, lines, run, team

FIND = {
    "name": "find",
    "description": "Find an order.",
    "parameters": {"type": "object", "properties": {"number": {"type": "integer"}}},
    "side_effects": False,
}
ROW = {"text": {"input": "Order 7?", "choices": ["lost", "sent"]}}
LOOKED = {
    "name": "guessed",
    "called": "find",
    "arguments": {"properties": {"number": {"const": 7}}},
}


class Shop:
    async def call(self, entry, tool, arguments, limit, seconds):
        return "lost" if arguments["number"] > 0 else "Error: no such order"


def play(folder, script, workflow=None, **options):
    settings = {"tools": [{"python": "shop:find", "offers": [FIND]}]}
    job = job_for(folder, script, workflow, settings=settings, tools=["find"], **options)
    job.tools = Shop()
    return run(job)


def looks_first(request):
    if not request.tools:
        return "lost"
    return finish("lost") if request.messages[-1].role == "tool" else call("find", number=7)


def trained(rollout):
    turns = (turn for each in rollout.conversations for turn in each.turns if turn.supervised)
    calls = (made for turn in turns for made in turn.message.tool_calls)
    return [(made.name, json.loads(made.arguments)) for made in calls]


@pytest.mark.parametrize(
    ("first", "problem"),
    [([], "was not called"), ([-7], "gave only errors"), ([8], "with other arguments")],
)
def test_a_contract_sends_back_an_agent_that_did_not_make_the_call(tmp_path, first, problem):
    attempt = [*(call("find", number=number) for number in first), finish()]
    script = lines(a=attempt, a1=[call("find", number=7), finish()])
    contract = {"checks": [LOOKED]}
    rollout = play(
        tmp_path, script, team(agent("a", contract=contract)), task={"contract": contract}
    )
    failed, passed = rollout.episode.handoffs
    assert problem in failed.checks[0].detail
    assert not passed.failed_checks
    assert [check.passed for check in rollout.episode.checks] == [True]
    assert ("find", {"number": 7}) in trained(rollout)
    (used,) = rollout.finished.tool_uses
    errors = (1, "no such order") if first == [-7] else (0, "")
    assert (used.name, used.calls, used.errors, used.last_error) == (
        "find",
        len(first) + 1,
        *errors,
    )


def test_another_agents_call_does_not_count_at_a_handoff(tmp_path):
    workflow = team("a", agent("b", contract={"checks": [LOOKED]}), hops=["a>b"])
    rollout = play(tmp_path, lines(a=[call("find", number=7), finish()]), workflow, max_retries=0)
    assert [bool(failed) for _, failed in rollout.handoffs] == [False, True]


def test_a_row_with_no_workflow_is_answered_with_the_tools_and_trains_as_it_ran(tmp_path):
    rollout = play(tmp_path, looks_first, task=ROW, greedy=True)
    assert (rollout.outcome, rollout.episode.answer) == ("completed", "lost")
    assert {request.temperature for request in rollout.requests} == {0}
    assert trained(rollout) == [("find", {"number": 7}), ("finish", {"report": "lost"})]
    assert all(turn.sample for turn in rollout.conversations[0].turns if turn.supervised)


def test_a_teams_answer_is_trained_on_with_the_calls_that_it_rests_on(tmp_path):
    bare = play(tmp_path, looks_first, task=ROW)
    workflow = team("a", "b", agent("c", tools=[]), hops=["a>c", "b>c"])
    rollout = play(tmp_path, looks_first, workflow, task=ROW)
    assert trained(rollout) == trained(bare)
    first, alone = rollout.conversations[0].as_bare(), bare.conversations[0]
    assert first.tools == alone.tools
    assert [t.message.content for t in first.turns] == [t.message.content for t in alone.turns]
    shown = dict(successes(Trajectory(task_id="task", conversations=rollout.conversations)))
    assert [made.tool for made in shown["a"].calls] == ["find", "finish"]


def test_a_reply_in_plain_words_is_taken_at_once(tmp_path):
    rollout = play(tmp_path, lambda _: "Lost", task=ROW)
    assert (rollout.episode.answer, len(rollout.requests)) == ("lost", 1)
    assert trained(rollout) == [("finish", {"report": "lost"})]


def test_a_call_that_is_only_written_out_is_no_answer(tmp_path):
    def script(request):
        return "find(7)" if len(request.messages) == 2 else finish("lost")

    rollout = play(tmp_path, script, task=ROW)
    assert rollout.episode.answer == "lost"
    assert "Make a real tool call" in rollout.requests[-1].messages[-1].content
