import json

import pytest

from massloop.domain.atif import to_atif
from massloop.domain.conversation import (
    Conversation,
    Message,
    Sample,
    Tool,
    ToolCall,
    Trajectory,
    Turn,
)
from tests.support.harbor import InvalidTrajectoryError, validate

WRITE = Tool(name="write_file", description="Write a file.", parameters={"type": "object"})
MALFORMED = ['{"path": "a', "[1]", "", '{"x": NaN}', '{"x": 1e999}', '{"x": "\\ud800"}']
MALFORMED += ['{"x":' * depth + "1" + "}" * depth for depth in (300, 5000)]


def said(role, content, call=""):
    return Turn(message=Message(role=role, content=content, tool_call_id=call))


def called(*calls, sampled=True, reasoning=""):
    calls = tuple(ToolCall(id=id, name="write_file", arguments=text) for id, text in calls)
    sample = Sample(model="m", input_tokens=10, output_tokens=2, token_ids=(7, 8), time_ms=1500)
    return Turn(
        message=Message(role="assistant", tool_calls=calls, reasoning=reasoning),
        sample=sample if sampled else None,
        supervised=sampled,
    )


def conversation(id, *turns, **fields):
    return Conversation(id=id, agent=id, tools=(WRITE,), bare_tools=(), turns=turns, **fields)


def convert(*conversations):
    trajectory = Trajectory(task_id="t", conversations=conversations)
    return to_atif(trajectory, session_id="run/episode", version="1.2")


def team():
    return convert(
        conversation(
            "lead",
            said("system", "Lead."),
            said("user", "The task."),
            called(("c1", '{"agent": "data"}'), reasoning="Data first."),
            said("tool", "handed off", "c1"),
            called(("c2", '{"agent": "writer"}')),
        ),
        conversation(
            "data-1",
            said("user", "An example."),
            called(("e", '{"path": "x"}'), sampled=False, reasoning="Like so."),
            said("tool", "ok", "e"),
            called(*((f"bad{i}", text) for i, text in enumerate(MALFORMED))),
            said("tool", "that is not JSON", "bad0"),
            said("tool", "to no call", "unknown"),
            delegated_by="c1",
            recalled=True,
        ),
        conversation("data-2", called(("w", "{}")), delegated_by="c1"),
        conversation("writer", delegated_by="c2"),
    )


def shortened():
    return convert(
        conversation("lead", said("user", "The task."), called(("c1", "{}"))),
        conversation("lead-2", called(("c1", "{}"), sampled=False), called(("c2", "{}"))),
        conversation("first", delegated_by="c1"),
        conversation("second", delegated_by="c2"),
    )


def test_an_orchestrator_whose_context_was_shortened_is_not_its_own_worker():
    document = shortened()
    assert [w["trajectory_id"] for w in document["subagent_trajectories"]] == ["first", "second"]
    _, _, restart, copied, last = document["steps"]
    assert (restart["source"], copied["is_copied_context"]) == ("system", True)
    assert last["observation"]["results"][0]["subagent_trajectory_ref"] == [
        {"trajectory_id": "second"}
    ]


def test_a_sampled_step_has_its_call_result_reasoning_and_usage():
    document = team()
    assert [step["source"] for step in document["steps"]] == ["system", "user", "agent", "agent"]
    step = document["steps"][2]
    assert step["tool_calls"][0]["arguments"] == {"agent": "data"}
    assert step["observation"]["results"][0]["content"] == "handed off"
    assert step["timestamp"] == "1970-01-01T00:00:01.500000+00:00"
    assert step["reasoning_content"] == "Data first."
    assert step["metrics"] == {
        "prompt_tokens": 10,
        "completion_tokens": 2,
        "completion_token_ids": [7, 8],
    }
    assert document["agent"]["tool_definitions"][0]["function"]["name"] == "write_file"
    assert document["final_metrics"]["total_prompt_tokens"] == 40


def test_each_call_refers_to_its_workers_even_if_the_episode_ended_before_the_answer():
    document = team()
    references = [
        [ref["trajectory_id"] for ref in result["subagent_trajectory_ref"]]
        for step in document["steps"][2:]
        for result in step["observation"]["results"]
    ]
    assert references == [["data-1", "data-2"], ["writer"]]
    assert [
        (w["trajectory_id"], w["extra"]["recalled"]) for w in document["subagent_trajectories"]
    ] == [
        ("data-1", True),
        ("data-2", False),
        ("writer", False),
    ]


def test_an_exemplar_is_marked_as_not_sampled():
    _, exemplar, sampled = team()["subagent_trajectories"][0]["steps"]
    assert (exemplar["llm_call_count"], exemplar["is_copied_context"]) == (0, True)
    assert exemplar["extra"] == {"sampled": False, "supervised": False, "reasoning": "Like so."}
    assert "metrics" not in exemplar
    assert sampled["llm_call_count"] == 1
    assert "is_copied_context" not in sampled


def test_malformed_calls_and_stray_results_survive_in_strict_json():
    document = json.loads(json.dumps(team(), allow_nan=False, ensure_ascii=False).encode())
    step = document["subagent_trajectories"][0]["steps"][2]
    assert [call["extra"]["raw_arguments"] for call in step["tool_calls"]] == MALFORMED
    assert step["observation"]["results"] == [
        {"source_call_id": "bad0", "content": "that is not JSON"},
        {"content": "to no call"},
    ]


@pytest.mark.harbor
@pytest.mark.parametrize("make", [team, shortened, convert])
def test_harbor_accepts_teams_and_an_empty_episode(tmp_path, make):
    (tmp_path / "t.json").write_text(json.dumps(make()))
    validate(tmp_path / "t.json")


@pytest.mark.harbor
def test_harbor_rejects_a_fault_inside_a_worker(tmp_path):
    document = team()
    document["subagent_trajectories"][0]["steps"][1]["step_id"] = 9
    (tmp_path / "t.json").write_text(json.dumps(document))
    with pytest.raises(InvalidTrajectoryError, match="step_id"):
        validate(tmp_path / "t.json")
