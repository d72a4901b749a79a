import pytest

from massloop.adapters.models.port import Reply
from massloop.domain.conversation import Message, ToolCall
from tests.support.jobs import call
from tests.support.scripted_episode import (
    assert_a_strict_server_accepts,
    delegate,
    finish,
    lines,
    play,
    team,
    together,
    write,
)


def raw(name, arguments, id=""):
    return Message(role="assistant", tool_calls=(ToolCall(id=id, name=name, arguments=arguments),))


UNUSABLE = {
    "call in text": ('<tool_call>{"name": "finish"}</tool_call>', "not run"),
    "call as JSON": ('{"name": "finish", "parameters": {"report": "x"}}', "not run"),
    "call as code": ('finish(report="x")', "not run"),
    "call in reasoning": (
        Message(role="assistant", content="Done.", reasoning="<function=finish>"),
        "not run",
    ),
    "broken JSON": (raw("write_file", '{"path": "a'), "not valid JSON"),
    "not an object": (raw("write_file", "[1]"), "not an object"),
    "deep JSON": (raw("finish", '{"report":' + "[" * 5000 + "]" * 5000 + "}"), "deep"),
    "half a surrogate": (raw("finish", r'{"report": "\ud800"}'), "surrogate"),
    "NaN argument": (raw("write_file", '{"path": "a", "content": NaN}'), "Wrong arguments"),
    "missing argument": (call("write_file", path="a"), "content"),
    "no report": (call("finish", rows=3), "one argument"),
    "long assignment": (call("delegate", agent="a", assignment="x" * 9000), "too long"),
    "unknown tool": (raw("look up<|x|>", "{}"), "no tool"),
    "one bad call of two": (together(write("a"), call("run")), "command"),
    "cut off": (Reply(write("a"), "length", "scripted", 100, 10), "cut off"),
}


@pytest.mark.parametrize(("reply", "told"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_reply_is_explained_retried_and_never_trained_on(tmp_path, reply, told):
    rollout = play(tmp_path, lines(orchestrator=[reply, reply, finish("real")]))
    assert (rollout.outcome, rollout.episode.answer, rollout.files) == ("completed", "real", {})
    assert told in rollout.requests[1].messages[-1].content
    for request in rollout.requests:
        assert_a_strict_server_accepts(request)
    (conversation,) = rollout.conversations
    assert [turn.supervised for turn in conversation.turns if turn.sample] == [False, False, True]
    assert [turn.message.role for turn in conversation.as_bare().turns] == ["user", "assistant"]


def test_retries_are_bounded_and_each_has_a_seed_of_its_own(tmp_path):
    rollout = play(tmp_path, lines(orchestrator=['finish(report="x")']))
    assert (rollout.outcome, rollout.episode.answer) == ("malformed", None)
    assert len({request.seed for request in rollout.requests}) == len(rollout.requests) == 4


def test_a_usable_reply_restores_the_retries(tmp_path):
    bad = [call("run")] * 3
    rollout = play(tmp_path, lines(orchestrator=[*bad, write("a"), *bad, finish()]))
    assert rollout.outcome == "completed"


def test_seeds_follow_from_the_work(tmp_path):
    def seeds(seed):
        return [request.seed for request in play(tmp_path, lines(), team("a"), seed=seed).requests]

    assert seeds(1) == seeds(1)
    assert len({*seeds(1), *seeds(2)}) == 6


def test_prose_is_the_report_after_one_reminder(tmp_path):
    rollout = play(tmp_path, lines(orchestrator=["Let me see.", "The run (seed 3) says Lima."]))
    assert (rollout.outcome, rollout.episode.answer) == ("completed", "The run (seed 3) says Lima.")
    assert "tool call" in rollout.requests[1].messages[-1].content
    assert not any(turn.supervised for turn in rollout.conversations[0].turns)


def test_prose_cannot_skip_a_guided_team(tmp_path):
    rollout = play(tmp_path, lines(orchestrator=["The team has done it."]), team("a"))
    assert (rollout.outcome, rollout.handoffs) == ("malformed", [])


def test_blank_replies_make_an_empty_episode(tmp_path):
    rollout = play(tmp_path, lines(orchestrator=[""]))
    assert rollout.outcome == "empty"
    assert_a_strict_server_accepts(rollout.requests[-1])


def test_several_calls_run_in_order_with_ids_of_their_own_and_finish_last(tmp_path):
    read = raw("read_file", '{"path": "a"}', id="same")
    replies = [together(write("a", "one"), read, read), together(finish(), write("b"), read)]
    rollout = play(tmp_path, lines(orchestrator=replies))
    assert rollout.results() == ["ok", "one", "one", "ok", "one"]
    assert set(rollout.files) == {"a", "b"}
    assert_a_strict_server_accepts(rollout.requests[1])


def test_lone_surrogates_in_a_reply_are_replaced(tmp_path):
    reply = raw("delegate", '{"agent": "\ud800", "assignment": "Do a."}', id="\ud800")
    reply = reply.model_copy(update={"content": "\udfff", "reasoning": "\ud800"})
    rollout = play(tmp_path, lines(orchestrator=[reply, finish()]))
    assert (rollout.outcome, rollout.handoffs) == ("completed", [("?", [])])
    assert_a_strict_server_accepts(rollout.requests[-1])


@pytest.mark.parametrize("length", [1, 2, 3])
def test_a_cycle_of_calls_with_the_same_results_is_a_loop(tmp_path, length):
    rollout = play(tmp_path, lines(orchestrator=[write(f"f{n % length}") for n in range(20)]))
    assert (rollout.outcome, len(rollout.requests)) == ("loop", 3 * length)


def test_the_same_call_with_new_results_is_no_loop(tmp_path):
    read = call("read_file", path="a")
    replies = [reply for n in range(5) for reply in (write("a", str(n)), read)]
    assert play(tmp_path, lines(orchestrator=[*replies, finish()])).outcome == "completed"


@pytest.mark.parametrize(("stuck", "name"), [(write("a"), "loop"), (call("run"), "malformed")])
def test_a_worker_with_no_report_fails_its_gate_and_is_recalled(tmp_path, stuck, name):
    rollout = play(tmp_path, lines(a=[stuck], a1=[finish()]), team("a"))
    assert rollout.outcome == "completed"
    assert rollout.handoffs == [("a", [f"gate:{name}"]), ("a", [])]


def test_a_workers_second_loop_ends_the_episode(tmp_path):
    rollout = play(tmp_path, lines(a=[write("a")]), team("a"))
    assert (rollout.outcome, rollout.handoffs) == ("loop", [("a", ["gate:loop"])] * 2)


def test_a_worker_cannot_delegate(tmp_path):
    rollout = play(tmp_path, lines(a=[delegate("b"), finish()]), team("a", "b"))
    assert "no tool 'delegate'" in rollout.results(1)[0]
