"""A trajectory in ATIF, Harbor's Agent Trajectory Interchange Format."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from pydantic import JsonValue

from massloop.domain.conversation import Conversation, Message, ToolCall, Trajectory, Turn
from massloop.domain.documents import JsonObject

SCHEMA_VERSION = "ATIF-v1.7"
"""The first that embeds subagents. Later ones add nothing that we write."""

_MAX_NESTING = 64
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_RESTART = Turn(
    message=Message(role="system", content="[Context shortened: the model saw only what follows.]")
)


def to_atif(trajectory: Trajectory, *, session_id: str, version: str) -> JsonObject:
    """One document: the orchestrator's conversation, with the workers' embedded.

    `version` is massloop's. What ATIF has no field for goes under `extra`.
    """
    nobody = Conversation(id="orchestrator", agent="", tools=(), bare_tools=(), turns=())
    orchestrator, *others = trajectory.conversations or (nobody,)
    workers = [other for other in others if other.delegated_by]
    for later in (other for other in others if not other.delegated_by):
        turns = (*orchestrator.turns, _RESTART, *later.turns)
        tools = orchestrator.tools or later.tools
        orchestrator = orchestrator.model_copy(update={"turns": turns, "tools": tools})
    root = _document(orchestrator, workers, session_id, version)
    root["extra"] = {"task_id": trajectory.task_id, **_provenance(orchestrator)}
    if workers:
        root["subagent_trajectories"] = [_document(w, (), session_id, version) for w in workers]
    return root


def _document(
    conversation: Conversation, workers: Sequence[Conversation], session_id: str, version: str
) -> JsonObject:
    steps = _steps(conversation.turns, list(workers))
    if workers and conversation.is_text and isinstance(last := steps[-1], dict):
        # A text team has no calls, so its members' work hangs on its answer.
        members: list[JsonValue] = [{"trajectory_id": worker.id} for worker in workers]
        last["observation"] = {"results": [{"subagent_trajectory_ref": members}]}
    own = [turn.sample for turn in conversation.turns if turn.sample]
    samples = own + [turn.sample for worker in workers for turn in worker.turns if turn.sample]
    tools: list[JsonValue] = [
        {"type": "function", "function": tool.model_dump(mode="json")}
        for tool in conversation.tools
    ]
    model = own[0].model if own else None
    return {
        "schema_version": SCHEMA_VERSION,
        "session_id": session_id,
        "trajectory_id": conversation.id,
        "agent": _given(name="massloop", version=version, model_name=model, tool_definitions=tools),
        "steps": steps,
        # The workers' tokens included, as Harbor includes subagents in a cost.
        "final_metrics": {
            "total_prompt_tokens": sum(sample.input_tokens for sample in samples),
            "total_completion_tokens": sum(sample.output_tokens for sample in samples),
            "total_steps": len(steps),
        },
        "extra": _provenance(conversation),
    }


def _provenance(conversation: Conversation) -> JsonObject:
    return _given(
        agent=conversation.agent,
        recalled=conversation.recalled,
        delegated_by=conversation.delegated_by or None,
    )


def _steps(turns: Sequence[Turn], workers: list[Conversation]) -> list[JsonValue]:
    """In ATIF a tool's result is part of the step that called it."""
    groups: list[tuple[Turn, list[Turn]]] = []
    for turn in turns:
        if turn.message.role == "tool" and groups:
            groups[-1][1].append(turn)
        else:
            groups.append((turn, []))
    steps: list[JsonValue] = [
        {"step_id": number, **_step(turn, _results(turn, answers, workers))}
        for number, (turn, answers) in enumerate(groups, 1)
    ]
    return steps or [{"step_id": 1, "source": "system", "message": ""}]  # ATIF wants one.


def _step(turn: Turn, results: list[JsonValue]) -> JsonObject:
    message, sample = turn.message, turn.sample
    step = _given(
        source={"assistant": "agent", "user": "user"}.get(message.role, "system"),
        message=message.content,
        observation={"results": results} if results else None,
        # ATIF's mark for what must not be trained on.
        is_copied_context=True
        if message.role == "assistant" and not (sample or turn.supervised)
        else None,
    )
    if message.role != "assistant":
        return step
    extra: JsonObject = {"sampled": sample is not None, "supervised": turn.supervised}
    step |= _given(tool_calls=[_call(call) for call in message.tool_calls] or None, extra=extra)
    if sample is None:
        # ATIF allows no reasoning on a step that no model wrote.
        extra |= _given(reasoning=message.reasoning or None)
        return step | {"llm_call_count": 0}
    return step | _given(
        llm_call_count=1,
        timestamp=_timestamp(sample.time_ms),
        model_name=sample.model,
        reasoning_content=message.reasoning or None,
        metrics=_given(
            prompt_tokens=sample.input_tokens,
            completion_tokens=sample.output_tokens,
            completion_token_ids=None if sample.token_ids is None else list(sample.token_ids),
        ),
    )


def _timestamp(time_ms: int) -> str | None:
    return (_EPOCH + timedelta(milliseconds=time_ms)).isoformat() if time_ms else None


def _results(turn: Turn, answers: list[Turn], workers: list[Conversation]) -> list[JsonValue]:
    """Takes the workers that this turn called out of `workers`."""
    calls = dict.fromkeys(call.id for call in turn.message.tool_calls)
    contents: list[tuple[str, str | None]] = [
        (answer.message.tool_call_id, answer.message.content) for answer in answers
    ]
    answered = {call for call, _ in contents}
    # An episode can end while a worker is at work, and then its call has no answer.
    contents += [(call, None) for call in calls if call not in answered]
    results: list[JsonValue] = []
    for call, content in contents:
        called = [worker for worker in workers if turn.sample and worker.delegated_by == call]
        workers[:] = [worker for worker in workers if worker not in called]
        if called or content is not None:
            results.append(
                _given(
                    source_call_id=call if call in calls else None,
                    content=content,
                    subagent_trajectory_ref=[{"trajectory_id": w.id} for w in called] or None,
                )
            )
    return results


def _call(call: ToolCall) -> JsonObject:
    named: JsonObject = {"tool_call_id": call.id, "function_name": call.name}
    try:
        arguments = json.loads(call.arguments)
        # Python reads NaN and half a surrogate pair, which other readers refuse.
        json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        arguments = None
    if isinstance(arguments, dict) and _is_shallow(arguments, _MAX_NESTING):
        return named | {"arguments": arguments}
    return named | {"arguments": {}, "extra": {"raw_arguments": call.arguments}}


def _is_shallow(value: JsonValue, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    parts = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_is_shallow(part, levels - 1) for part in parts)


def _given(**fields: JsonValue) -> JsonObject:
    return {name: value for name, value in fields.items() if value is not None}
