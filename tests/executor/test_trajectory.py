import pytest

from tests.support.jobs import call
from tests.support.scripted_episode import (
    TASK,
    agent,
    delegate,
    finish,
    lines,
    play,
    team,
    together,
    write,
)

EXEMPLAR = {
    "prompt": "EXEMPLAR",
    "calls": [
        {"tool": "write_file", "arguments": {"path": "e", "content": "é"}, "result": "SHOWN"},
        {"tool": "finish", "arguments": {"report": "EXEMPLAR"}},
    ],
}
WORKFLOW = team(
    agent("a", contract={"files": ["f"]}, tools=["write_file"], exemplars=[EXEMPLAR]),
    agent("b", contract={"report": {"type": "object"}}),
    agent("c", contract={"files": ["never"]}),
    hops=["a>c", "b>c"],
    orchestrator_exemplars=[EXEMPLAR],
    reading="READING",
)


def shown(conversation):
    return conversation.agent, conversation.tools, [turn.message for turn in conversation.turns]


@pytest.mark.parametrize("orchestration", ["guided", "free"])
@pytest.mark.parametrize("workers_see_task", [True, False])
@pytest.mark.parametrize("one_reply", [True, False])
def test_the_bare_form_is_exactly_what_a_bare_episode_shows(
    tmp_path, orchestration, workers_see_task, one_reply
):
    first = [together(delegate("a"), delegate("b"))] if one_reply else map(delegate, "ab")
    calls = {
        "orchestrator": [*first, delegate("c"), finish()],
        "a": [write("f"), finish("wrote f")],
        "b": [call("read_file", path="in"), finish('{"rows":1}')],
        "c": [finish({"tried": True})],
    }
    settings = {
        "orchestration": orchestration,
        "workers_see_task": workers_see_task,
        "max_retries": 1,
        "inputs": {"in": "text"},
        "task": {"contract": {"report": {"type": "string"}}},
    }
    stumbling = {
        **calls,
        "orchestrator": [delegate("nobody"), *calls["orchestrator"]],
        "a": [finish("too soon")],
        "a1": ["Hm.", *calls["a"]],
    }
    guided = play(tmp_path, lines(**stumbling), WORKFLOW, **settings)
    bare = play(tmp_path, lines(**calls), **settings)

    last_attempts = {each.agent: each for each in guided.conversations}.values()
    assert [shown(each.as_bare()) for each in last_attempts] == list(map(shown, bare.conversations))
    for conversation in bare.conversations:
        request = bare.requests_of(conversation.agent)[-1]
        assert shown(conversation)[1:] == (
            request.tools,
            [*request.messages, shown(conversation)[2][-1]],
        )
    assert (TASK in bare.requests_of("a")[0].messages[0].content) == workers_see_task


def test_exemplars_are_earlier_turns_between_the_stable_part_and_the_task(tmp_path):
    rollout = play(tmp_path, lines(), WORKFLOW, max_retries=0)
    for name in ("orchestrator", "a"):
        messages = rollout.requests_of(name)[0].messages
        roles = [message.role for message in messages]
        assert roles == ["system", "user", "assistant", "tool", "assistant", "tool", "user"]
        assert "INSTRUCTION-a" in messages[0].content
        assert messages[2].tool_calls[0].arguments == '{"path": "e", "content": "é"}'
        assert messages[3].content == "SHOWN"
        assert [TASK in message.content for message in messages] == [False] * 6 + [True]
    turns = [turn for conversation in rollout.conversations for turn in conversation.turns]
    assert all(turn.sample for turn in turns if turn.supervised)


def test_the_whole_team_is_shown_the_reading_and_no_bare_form_is(tmp_path):
    rollout = play(tmp_path, lines(), WORKFLOW, max_retries=1)
    assert all("READING" in request.messages[0].content for request in rollout.requests)
    assert not any("READING" in each.as_bare().to_json() for each in rollout.conversations)


def test_prompts_have_no_empty_section_and_treat_text_as_text(tmp_path):
    workflow = team(agent("a", instruction="{{ 1 + 1 }} <b>"))
    rollout = play(tmp_path, lines(), workflow)
    directive = rollout.requests[0].messages[0].content
    assert directive.endswith("Agents:\n- a (ROLE-a): {{ 1 + 1 }} <b>")
    assert rollout.requests[1].messages[0].content == "Role: ROLE-a\n{{ 1 + 1 }} <b>"
