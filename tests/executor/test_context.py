from massloop.adapters.models.port import ContextOverflowError, Reply
from tests.support.jobs import ScriptedModel, call
from tests.support.scripted_episode import (
    TASK,
    assert_a_strict_server_accepts,
    delegate,
    finish,
    lines,
    play,
    speaker,
    team,
    write,
)


def size(request):
    calls = [made.arguments for message in request.messages for made in message.tool_calls]
    return sum(map(len, (*calls, *(message.content for message in request.messages))))


def cramped(limit, replies):
    """A model that takes `limit` characters, and gives `replies` in turn."""
    left = list(replies)

    def script(request):
        if size(request) > limit:
            raise ContextOverflowError("too long")
        model.answered.append(request)
        return left.pop(0)

    model = ScriptedModel(script)
    model.answered = []
    return model


def assert_the_trajectory_shows_what_was_seen(rollout, model):
    seen = [
        tuple(earlier.message for earlier in conversation.turns[:index])
        for conversation in rollout.conversations
        for index, turn in enumerate(conversation.turns)
        if turn.supervised
    ]
    assert seen == [request.messages for request in model.answered]
    assert len({each.id for each in rollout.conversations}) == len(rollout.conversations) > 1
    assert len({request.messages for request in rollout.requests}) == len(rollout.requests)
    for request in rollout.requests:
        assert_a_strict_server_accepts(request)
        assert request.messages[0].content == TASK


def test_old_tool_output_is_cut_before_any_turn_or_the_newest_output(tmp_path):
    model = cramped(5000, [call("read_file", path="a"), call("read_file", path="b"), finish()])
    rollout = play(tmp_path, model, inputs={"a": "a" * 4000, "b": "b" * 2000})
    assert rollout.outcome == "completed"
    assert [len(result) for result in rollout.results(1)] == [400, 2000]
    assert_the_trajectory_shows_what_was_seen(rollout, model)


def test_one_output_too_long_for_the_context_is_cut_until_it_fits(tmp_path):
    model = cramped(1500, [call("read_file", path="a"), finish()])
    rollout = play(tmp_path, model, inputs={"a": "a" * 7000})
    assert 400 < len(rollout.results(1)[0]) < 1500
    assert_the_trajectory_shows_what_was_seen(rollout, model)


def test_older_turns_go_next(tmp_path):
    model = cramped(1000, [*(write(f"f{n}", "x" * 150) for n in range(12)), finish()])
    rollout = play(tmp_path, model)
    assert (rollout.outcome, len(rollout.files)) == ("completed", 12)
    last = rollout.requests[-1].messages
    assert "f11" in last[-2].tool_calls[0].arguments
    assert last[2].content == "[Earlier turns were removed.]\nok"
    assert_the_trajectory_shows_what_was_seen(rollout, model)


def test_a_reply_that_the_context_cut_off_shortens_it_too(tmp_path):
    replies = [call("read_file", path="a"), Reply(finish(), "length", "m", 32_760, 8), finish()]
    rollout = play(tmp_path, cramped(9000, replies), inputs={"a": "a" * 7000})
    assert size(rollout.requests[2]) < size(rollout.requests[1])


def test_the_context_is_full_only_when_nothing_can_be_cut(tmp_path):
    def script(request):
        if speaker(request) == "a":
            raise ContextOverflowError("too long")
        return delegate("a")

    rollout = play(tmp_path, script, team("a"))
    assert (rollout.outcome, len(rollout.requests)) == ("context_full", 2)


def test_a_shortened_team_conversation_keeps_its_bare_form(tmp_path):
    usual = lines(b=[finish("b" * 3000)])

    def script(request):
        if speaker(request) == "orchestrator" and size(request) > 2500:
            raise ContextOverflowError("too long")
        return usual(request)

    rollout = play(tmp_path, script, team("a", "b"))
    _, shortened, *_ = rollout.conversations
    _, _, first, _, second, _ = (turn.message.content for turn in shortened.as_bare().turns)
    assert (shortened.agent, first) == ("orchestrator", "a done")
    assert set(second) == set("b [...] ")
