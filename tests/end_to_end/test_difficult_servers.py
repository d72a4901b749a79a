"""Whole runs and `check`, on servers that filter, reason, cache and break."""

import json

import pytest
import yaml

from massloop.errors import InputError
from massloop_host import dry_run
from tests.support.openai_server import OpenAIServer, Refusal, tool_call
from tests.support.project import capable_model, fitting, write_project

FILTERED = Refusal(400, "The prompt was blocked by the content policy.")


def test_rows_that_a_filter_refuses_are_named_and_spoil_no_other(tmp_path, client):
    def filtering(request):
        if "knife" in json.dumps(request["messages"]):
            return FILTERED
        if "response_format" in request:
            return json.dumps(fitting(request["response_format"]["json_schema"]["schema"], 0))
        shown = len(request["messages"]) > 2
        said = "bug" if shown and "<bug>" in request["messages"][-1]["content"] else "bill"
        cached = {"prompt_tokens_details": {"cached_tokens": 80}}
        usage = {"prompt_tokens": 100, "completion_tokens": 10, **cached}
        return {"content": said, "usage": usage, "token_ids": [1]}

    kinds = [("bug", "bill")[n % 2] for n in range(24)]
    rows = [f"r{n:02},{'knife' * (n < 3)} {n} <{kind}>,{kind}" for n, kind in enumerate(kinds)]
    (tmp_path / "train.csv").write_text("\n".join(["id,text,kind", *rows[:12]]))
    (tmp_path / "holdout.csv").write_text("\n".join(["id,text,kind", *rows[12:18]]))
    (tmp_path / "test.csv").write_text("\n".join(["id,text,kind", *rows[18:]]))
    files = {split: f"{split}.csv" for split in ("train", "holdout", "test")}
    with OpenAIServer(filtering) as server:
        prices = {"input": 10, "output": 0, "cached_input": 0}
        config = {
            "model": {"name": "scripted", "url": server.url, "prices": prices},
            "tasks": {"from": files, "instruction": "Name it.", "input": "text", "answer": "kind"},
            "search": {"race": {"heats": 1, "candidates": 1, "exemplars": 10}},
            "training": {"enabled": False},
            "limits": {"failures_in_a_row": 2},
        }
        (tmp_path / "massloop.yaml").write_text(yaml.safe_dump(config))
        status = client.run(tmp_path)
    assert status.stop_reason == "completed"
    (warning,) = (each for each in status.warnings if each.code == "refused_tasks")
    assert "3 tasks" in warning.message
    assert "r00, r01, r02 (The prompt was blocked" in warning.message
    assert status.usage.cost == pytest.approx(status.usage.input_tokens * 0.2 * 10 / 1e6)
    assert any(len(sent["messages"]) > 2 for sent in server.requests)


@pytest.mark.parametrize("refusal", [FILTERED, {"refusal": "It is against the content policy."}])
def test_a_server_that_refuses_every_task_stops_the_run_with_its_words(tmp_path, client, refusal):
    with OpenAIServer(lambda _: refusal) as server:
        status = client.run(write_project(tmp_path, server.url, limits={"failures_in_a_row": 1}))
    assert "in a row" in status.detail
    assert "content policy" in status.detail


def test_a_judge_that_reasons_at_length_and_drafts_aloud_is_heard_out(tmp_path, client):
    def reasoning(request):
        if '"winner"' not in json.dumps(request.get("response_format")):
            return capable_model(request)
        draft = '<think>```json\n{"reasons": "DRAFT", "winner": "A"}\n```'
        if request["max_tokens"] < 3_000:
            return {"content": draft, "finish_reason": "length"}
        return draft + '\nNo.\n</think>\n{"reasons": "FINAL", "winner": "B"}'

    with OpenAIServer(reasoning) as server:
        judge = {"facts_first": False, "both_orders": False}
        status = client.run(write_project(tmp_path, server.url, generations=1, judge=judge))
    shown = client.show("g1/one/bare-verdict", run=status.run)
    assert [opinion.reasons for opinion in shown.verdict.opinions] == ["FINAL"]


def is_verdict(request):
    return '"winner"' in json.dumps(request.get("response_format"))


def is_proposal(request):
    return '"rationale"' in json.dumps(request.get("response_format"))


def checked(tmp_path, client, script):
    with OpenAIServer(lambda request: script(request) or capable_model(request)) as server:
        return client.check(write_project(tmp_path, server.url)), server.requests


def test_check_has_two_turns_with_a_tool_a_verdict_and_a_proposal(tmp_path, client):
    found, requests = checked(tmp_path, client, lambda _: None)
    assert found.ok
    assert any(sent["messages"][-1]["role"] == "tool" for sent in requests)
    assert any(map(is_verdict, requests))
    assert any(map(is_proposal, requests))


@pytest.mark.parametrize(
    ("fails", "what"),
    [
        (lambda sent: "tools" in sent, "an episode"),
        (is_verdict, "a verdict"),
        (is_proposal, "a prop"),
    ],
)
def test_check_fails_for_work_that_the_model_cannot_do(tmp_path, client, fails, what):
    found, _ = checked(tmp_path, client, lambda sent: fails(sent) and "Gladly.")
    (problem,) = found.problems
    assert problem.startswith(f"scripted: {what}")


def test_check_fails_for_a_server_that_takes_no_second_turn(tmp_path, client):
    def one_turn(sent):
        if sent["messages"][-1]["role"] == "tool":
            return Refusal(400, "E1027")
        return "tools" in sent and tool_call("write_file", path="a", content="b")

    with pytest.raises(InputError, match=r"an episode cannot be made.*E1027"):
        checked(tmp_path, client, one_turn)


def test_a_slow_server_is_a_note(tmp_path, client, monkeypatch):
    monkeypatch.setattr(dry_run, "SECONDS", 0)
    found, _ = checked(tmp_path, client, lambda _: None)
    assert found.ok
    assert "scripted: a verdict took over 0 s" in found.notes
