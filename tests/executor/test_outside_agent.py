"""A program in the built-in agent's place, and the proxy that it calls."""

import asyncio
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import httpx2
import openai
import pytest

from massloop.adapters.models.meter import ReservationError
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.models.port import ContextOverflowError, Reply
from massloop.adapters.sandbox.open import environment_for
from massloop.adapters.sandbox.port import Exit
from massloop.domain.conversation import Message
from massloop.errors import FatalError, OutageError
from massloop.project.agent import store_folder
from massloop.project.config import load_project
from massloop_executor.episode import run_episode
from massloop_executor.outside import proxy
from tests.support.jobs import ScriptedModel, call
from tests.support.openai_server import OpenAIServer, tool_call
from tests.support.outside_agent import ONE_CALL, PRELUDE
from tests.support.scripted_episode import TASK, FakeSandbox, Rollout, agent, job_for, run, team

LOOK = {"type": "function", "function": {"name": "look"}}
ASK = [{"role": "user", "content": "Go."}]


def job_of(folder, program, script=lambda _: "Lima", kind="none", model=None, **options):
    if isinstance(program, str):
        program = {"command": ["python", "-S", "-c", PRELUDE + program], "prompt": "FIRST"}
    settings = {"agent": program, "search": {"strategy": "race"}, "sandbox": {"kind": kind}}
    return job_for(
        folder, script, settings=settings | ({"model": model} if model else {}), **options
    )


def play(job):
    return Rollout(job, asyncio.run(run_episode(job, environment_for(job.settings.sandbox))))


def client_for(command, key=None):
    """OpenAI's own, in the place of the program."""
    transport = httpx2.AsyncHTTPTransport(uds=str(*command.ports.values()))
    return openai.AsyncOpenAI(
        base_url=command.environment["OPENAI_BASE_URL"],
        api_key=key or command.environment["OPENAI_API_KEY"],
        http_client=httpx2.AsyncClient(transport=transport),
        max_retries=0,
    )


@pytest.mark.sandbox
@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"])
def test_with_no_network_it_gets_the_task_and_the_prompt_and_trains_on_its_own(tmp_path, kind):
    job = job_of(tmp_path, ONE_CALL, kind=kind, workflow=team(agent("a", instruction="BETTER")))
    played = play(job)
    assert (played.outcome, played.episode.answer) == ("completed", "Lima")
    assert [each.content for each in played.requests[0].messages] == ["BETTER", TASK]
    trained = [(t.message.content, t.supervised) for t in played.conversations[0].as_bare().turns]
    assert trained == [("FIRST", False), (TASK, False), ("Lima", True)]


def test_the_count_is_the_servers_and_the_agent_never_has_its_key(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", "sk-real")
    billed, seen = [], {}

    def script(request):
        billed.append((len(json.dumps(request["messages"])), 7 + len(billed)))
        usage = dict(zip(("prompt_tokens", "completion_tokens"), billed[-1], strict=True))
        calls = tool_call("look", at="map") if request.get("tool_choice") == "auto" else {}
        return {"content": "Lima. END more", "usage": usage, **calls}

    async def program(command):
        seen["variables"] = command.environment
        async with client_for(command) as client:
            seen["models"] = [each.id async for each in client.models.list()]
            usage = {"stream_options": {"include_usage": True}}
            async with client.chat.completions.stream(
                model="gpt-other", messages=ASK, tools=[LOOK], **usage
            ) as stream:
                seen["streamed"] = await stream.get_final_completion()
            asked = {"model": "x", "messages": ASK, "stop": "END", "max_tokens": 50}
            made = (client.chat.completions.create(**asked) for _ in range(3))
            seen["others"] = await asyncio.gather(*made)
        return Exit(0, f"key {command.environment['OPENAI_API_KEY']}", stdout="Lima")

    async def episode(job):
        job.models = ModelPool(job.artifacts, tmp_path)
        job.models.requests = []
        try:
            return await run_episode(job, FakeSandbox(program))
        finally:
            await job.models.close()

    with OpenAIServer(script, key="sk-real") as server:
        model = {"name": "scripted", "url": server.url, "api_key_env": "SERVER_KEY"}
        job = job_of(tmp_path, "", model=model | {"provider": "vllm"})
        played = Rollout(job, asyncio.run(episode(job)))
    totals = tuple(map(sum, zip(*billed, strict=True)))
    samples = [t.sample for part in played.conversations for t in part.turns if t.sample]
    told = [each.usage for each in (seen["streamed"], *seen["others"])]
    assert len(billed) == len(samples) == 4
    assert totals == (job.usage.input_tokens, job.usage.output_tokens)
    assert totals == (played.episode.input_tokens, played.episode.output_tokens)
    assert totals[1] == sum(s.output_tokens for s in samples)
    assert totals[0] == sum(each.prompt_tokens for each in told)
    choice = seen["streamed"].choices[0]
    assert choice.finish_reason == "tool_calls"
    assert choice.message.tool_calls[0].function.arguments == '{"at": "map"}'
    assert seen["others"][0].choices[0].message.content == "Lima. "
    assert (server.requests[-1]["stop"], server.requests[-1]["max_tokens"]) == (["END"], 50)
    assert {request["model"] for request in server.requests} == {*seen["models"]} == {"scripted"}
    assert "sk-real" not in str(seen["variables"])
    assert played.episode.stderr == f"key {proxy.HIDDEN}"


def test_another_key_and_what_cannot_be_recorded_are_refused_and_the_socket_goes(tmp_path):
    refusals, sockets = [], []
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]

    async def program(command):
        sockets.extend(command.ports.values())
        async with client_for(command) as own, client_for(command, "another") as other:
            for asking in (
                other.chat.completions.create(model="x", messages=ASK),
                own.chat.completions.create(model="x", messages=ASK, n=2),
                own.chat.completions.create(model="x", messages=picture),
                own.chat.completions.create(model="x", messages=[]),
                own.responses.create(model="x", input="Go."),
            ):
                with pytest.raises(openai.APIStatusError) as refused:
                    await asking
                refusals.append((refused.value.status_code, refused.value.param))

    played = run(job_of(tmp_path, ""), FakeSandbox(program))
    assert refusals == [(401, None), (400, "n"), (400, "messages"), (400, "messages"), (404, None)]
    assert not played.requests
    assert "use chat completions" in played.episode.stderr
    assert not sockets[0].exists()


@pytest.mark.parametrize(
    ("program", "outcome", "answer", "words"),
    [
        ("chat(task); print('half'); 1 / 0", "crashed", None, "ZeroDivisionError"),
        ("chat(task); print('why', file=sys.stderr)", "no_answer", None, "why"),
        ("chat(task); open('made', 'w')", "completed", None, ""),
        ("print('Lima'); print('by rule', file=sys.stderr)", "no_calls", "Lima", "by rule"),
        ("while True: chat(task)", "max_turns", None, ""),
    ],
)
def test_each_ending_has_its_outcome_and_standard_error(tmp_path, program, outcome, answer, words):
    played = play(job_of(tmp_path, program, max_turns=3))
    assert (played.outcome, played.episode.answer) == (outcome, answer)
    assert words in played.episode.stderr
    assert ("by rule" in played.finished.failure) == (outcome == "no_calls")
    assert len(played.requests) <= 3


def test_one_that_hangs_is_stopped_and_its_last_words_are_kept(tmp_path):
    program = {"command": ["sh", "-c", "echo waiting for a lock >&2; sleep 60"]}
    played = play(job_of(tmp_path, program, timeout_seconds=1))
    assert played.outcome == "timeout"
    assert "waiting for a lock" in played.finished.failure


def test_what_is_printed_becomes_the_answer_file_that_a_task_asks_for(tmp_path):
    task = {"instruction": "Write the capital to answer.txt."}
    assert play(job_of(tmp_path, ONE_CALL, task=task)).files == {"answer.txt": b"Lima"}
    assert play(job_of(tmp_path, ONE_CALL)).files == {}


def test_an_outage_or_an_empty_budget_is_not_the_agents_failure(tmp_path):
    def down(_):
        raise OutageError("down")

    async def late(_):
        await asyncio.sleep(0.3)
        return Reply(Message(role="assistant", content="Lima"), "stop", "m", 1, 1, waited_seconds=2)

    with pytest.raises(OutageError, match="down"):
        play(job_of(tmp_path, "post(messages=[task]); print('sorry')", down))
    with pytest.raises(OutageError, match="gave up"):
        play(job_of(tmp_path, "chat(task, timeout=0.05)", late))
    job = job_of(tmp_path, "while True: chat(task)")
    job.assignment.most_tokens = 600
    with pytest.raises(ReservationError):
        play(job)
    assert 0 < job.usage.input_tokens + job.usage.output_tokens <= 600


def test_an_overflow_is_the_agents_to_mend(tmp_path):
    def script(request):
        if len(request.messages) > 1:
            raise ContextOverflowError("too long")
        return "Lima"

    first = "assert 'context_length_exceeded' in post(messages=[prompt, task])[1]\n"
    assert play(job_of(tmp_path, first + "print(chat(task))", script)).outcome == "completed"
    assert (
        play(job_of(tmp_path, "chat(task); chat(prompt, task)", script)).outcome == "context_full"
    )


def test_a_reply_that_is_cut_off_or_calls_no_offered_tool_carries_no_loss(tmp_path):
    whole = Reply(Message(role="assistant", content="Lima"), "stop", "m", 1, 1)
    replies = iter([replace(whole, finish="length"), call("other"), call("look"), whole])
    program = f"for n in range(4): print(chat(said('user', str(n)), tools=[{LOOK}]))"
    played = play(job_of(tmp_path, program, lambda _: next(replies)))
    assert [part.turns[-1].supervised for part in played.conversations] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ({"name": "qwen-code"}, "npm install -g @qwen-code/qwen-code"),
        ({"name": "mini-swe-agent"}, "pipx install mini-swe-agent"),
        ({"command": ["no-such-program"]}, "no-such-program: not found"),
    ],
)
def test_a_missing_agent_stops_the_run_and_is_named(tmp_path, monkeypatch, program, words):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("massloop.adapters.sandbox.places._SYSTEM_PATH", "/bin")
    if shutil.which("qwen", path="/bin"):
        pytest.skip("qwen-code is one of the system's programs")
    with pytest.raises(FatalError, match=words):
        play(job_of(tmp_path, program))


INSTALLED = os.environ.get("MASSLOOP_TEST_AGENTS")
real = pytest.mark.long


@real
def test_mini_swe_agent_works_and_the_reply_that_it_dropped_is_not_trained_on(tmp_path):
    done = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo Lima"
    replies = iter(["Words.", call("bash", command="echo hi > a"), call("bash", command=done)])
    program = {"name": "mini-swe-agent", "prompt": "FIRST {{ not a template"}
    played = play(job_of(tmp_path, program, lambda _: next(replies), "auto"))
    assert (played.outcome, played.episode.answer) == ("completed", "Lima"), played.episode.stderr
    assert played.files == {"a": b"hi\n"}
    (only,) = played.conversations
    assert only.turns[0].message.content == program["prompt"]
    assert [turn.supervised for turn in only.turns if turn.sample] == [False, True, True]


@real
def test_qwen_code_works_and_its_subagents_hang_on_their_calls(tmp_path):
    def delegate(name):
        return call("agent", description=name, prompt=name, subagent_type="general-purpose")

    write = call("run_shell_command", command="echo hi > a", is_background=False)
    replies = iter([delegate("Write a."), write, "Done.", delegate("Check a."), "Fine.", "Lima"])
    model = ScriptedModel(lambda _: next(replies), context=131_072)
    played = play(job_of(tmp_path, {"name": "qwen-code", "prompt": "- FIRST"}, model, "auto"))
    assert (played.outcome, played.episode.answer) == ("completed", "Lima"), played.episode.stderr
    assert played.files == {"a": b"hi\n"}
    assert played.conversations[0].turns[0].message.content.endswith("- FIRST")
    assert [(part.id, part.delegated_by) for part in played.conversations] == [
        ("agent", ""),
        ("subagent-1", "call00001"),
        ("subagent-2", "call00003"),
    ]


@real
def test_the_agents_sdk_example_calls_its_tool(tmp_path):
    example = Path(__file__).parents[2] / "examples/agents-sdk"
    project = load_project(example, [f"sandbox.python={INSTALLED}/sdk/bin/python"])

    def script(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else call("order_status", order="B42")

    job = job_for(tmp_path, script)
    job.settings = project.settings
    store_folder(project.settings.agent, job.artifacts, "")
    played = play(job)
    assert (played.outcome, played.episode.answer) == ("completed", "delayed"), (
        played.episode.stderr
    )
    assert [turn.supervised for turn in played.conversations[0].turns] == [0, 0, 1, 0, 1]
