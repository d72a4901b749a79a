"""A user's own agent on a list: checked, searched, audited, exported and called."""

import json

import yaml

from massloop import load
from tests.support.openai_server import OpenAIServer
from tests.support.outside_agent import ONE_CALL, PRELUDE

RULE = "Reply with the word in angle brackets."


def model(request):
    if "response_format" in request:
        return json.dumps({"instruction": RULE})
    prompt, task = (request["messages"][at]["content"] for at in (0, -1))
    return task.partition("<")[2].partition(">")[0] if RULE in prompt else "no idea"


def write(folder, url, program):
    (folder / "agent").mkdir()
    (folder / "agent/main.py").write_text(PRELUDE + program)
    rows = (f"Row <word{n}>,word{n}\n" for n in range(7))
    (folder / "rows.csv").write_text("text,word\n" + "".join(rows))
    tasks = {"from": "rows.csv", "instruction": "Find it.", "input": "text", "answer": "word"}
    config = {
        "model": {"name": "scripted", "url": url},
        "tasks": {**tasks, "sample": {"train": 4, "holdout": 1, "test": 1}},
        "agent": {"folder": "agent", "command": ["python", "-S", "{folder}/main.py"]},
        "sandbox": {"kind": "none"},
        "search": {"race": {"heats": 1, "candidates": 2}},
        "training": {"enabled": False},
        "limits": {"failures_in_a_row": 2},
    }
    (folder / "massloop.yaml").write_text(yaml.safe_dump(config))


def test_search_improves_its_prompt_and_the_export_calls_it(tmp_path, client):
    with OpenAIServer(model) as server:
        write(tmp_path, server.url, ONE_CALL)
        status = client.run(tmp_path)
        assert (status.result.before, status.result.after) == (0, 1)
        prompts = {request["messages"][0]["content"] for request in server.requests}
        assert any("Example answer:\nword" in prompt for prompt in prompts)
        assert client.audit_verify(status.run, trust=tmp_path / ".massloop/keys/principal.pub").ok
        (tmp_path / "agent/main.py").write_text("raise SystemExit('edited since')")
        with client.predictor(status.run) as answer:
            assert answer("New <fig>") == "fig"
        client.export(status.run, to=tmp_path / "out")
        assert (tmp_path / "out/prompt.txt").read_text() == f"{RULE}\n"
        with load(tmp_path / "out") as answer:
            assert answer("New <pear>") == "pear"


def test_check_starts_it_and_a_run_stops_with_its_last_words(tmp_path, client):
    with OpenAIServer(model) as server:
        write(tmp_path, server.url, "import no_such_package")
        (problem,) = client.check(tmp_path).problems
        status = client.run(tmp_path)
    assert "the agent crashed" in problem
    assert status.stop_reason == "failures"
    assert all("No module named 'no_such_package'" in words for words in (problem, status.detail))
