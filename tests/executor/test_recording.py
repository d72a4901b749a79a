"""An outside agent's calls, as conversations."""

from massloop.domain.atif import to_atif
from massloop.domain.conversation import Message, Sample, Tool, ToolCall, Trajectory, Turn
from massloop_executor.outside.recording import Recording

TOOLS = (Tool(name="task", description="", parameters={}),)


def said(role, content, answers=""):
    return Message(role=role, content=content, tool_call_id=answers)


def calling(**arguments):
    calls = [
        ToolCall(id=k, name="task", arguments=f'{{"do": "{v}"}}') for k, v in arguments.items()
    ]
    return Message(role="assistant", tool_calls=tuple(calls))


OPENING = [said("system", "Main."), said("user", "Go.")]


def recorded(*exchanges):
    """Each is a request's messages, and then the reply."""
    recording, sample = Recording(), Sample(model="m", input_tokens=5, output_tokens=1)
    for *messages, reply in exchanges:
        prompt = recording.prompt(messages, TOOLS)
        recording.add(prompt, Turn(message=reply, sample=sample, supervised=True))
    parts = recording.conversations()
    assert sum(bool(turn.sample) for part in parts for turn in part.turns) == len(exchanges)
    return parts


def test_a_reply_that_the_agent_reformats_is_still_the_one_that_the_model_wrote():
    reply = calling(c1="x").model_copy(update={"reasoning": "Hm.", "provider_fields": "{}"})
    copy = ToolCall(id="c1", name="task", arguments='{"do":"x"}')
    echo = Message(role="assistant", content="\n", tool_calls=(copy,))
    end = [said("tool", "ok", "c1"), said("assistant", "Done.")]
    (only,) = recorded([*OPENING, reply], [*OPENING, echo, *end])
    assert [turn.message for turn in only.turns] == [*OPENING, reply, *end]


def test_subagents_side_by_side_hang_on_their_own_calls_in_atif_too():
    both, sub = calling(c1="Count the pears.", c2="Weigh the figs."), said("system", "Sub.")
    results = [said("tool", "3", "c1"), said("tool", "4", "c2")]
    parts = recorded(
        [*OPENING, both],
        [sub, said("user", "Weigh the figs."), said("assistant", "4")],
        [sub, said("user", "Count the pears."), said("assistant", "3")],
        [*OPENING, both, *results, said("assistant", "7")],
    )
    named = [(part.id, part.delegated_by) for part in parts]
    assert named == [("agent", ""), ("subagent-1", "c2"), ("subagent-2", "c1")]
    atif = to_atif(Trajectory(task_id="t", conversations=tuple(parts)), session_id="s", version="1")
    linked = atif["steps"][2]["observation"]["results"]
    assert [one["subagent_trajectory_ref"][0]["trajectory_id"] for one in linked] == [
        "subagent-2",
        "subagent-1",
    ]
    assert atif["final_metrics"]["total_prompt_tokens"] == 20


def test_after_a_compaction_the_agent_goes_on_and_what_it_quotes_carries_no_loss():
    step, result = calling(c1="x"), said("tool", "long", "c1")
    parts = recorded(
        [*OPENING, step],
        [said("system", "Summarise."), OPENING[1], step, result, said("assistant", "So far.")],
        [OPENING[0], said("user", "So far."), step, result, said("assistant", "Done.")],
    )
    named = [(part.id, part.agent, part.delegated_by) for part in parts]
    assert named == [
        ("agent", "agent", ""),
        ("agent-2", "agent-2", ""),
        ("agent-part-2", "agent", ""),
    ]
    assert [turn.message.content for turn in parts[2].turns if turn.supervised] == ["Done."]


def test_a_reply_that_the_agent_dropped_is_shown_but_not_trained_on():
    complaint, step = said("user", "Call a tool."), calling(c1="x")
    (only,) = recorded([*OPENING, said("assistant", "Words.")], [*OPENING, complaint, step])
    assert len(only.turns) == 5
    assert [turn.message for turn in only.as_bare().turns] == [*OPENING, complaint, step]
