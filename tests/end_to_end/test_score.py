"""A score function through the services: tried, sealed, failing, and mended."""

import json

import pytest
import yaml

from massloop import Client
from massloop.errors import InputError
from tests.support.openai_server import OpenAIServer
from tests.support.project import fitting

ROWS = "text,gold\n" + "".join(f"Line {n} of fox{n},fox{n} dog\n" for n in range(6))
SAMPLE = {"train": 2, "holdout": 0}
METRICS = """
def recall(answer, row):
    wanted = row["gold"].split()
    {fault}
    if answer == row["gold"]:
        return 0, "Those are keywords, and no reply."
    return len(set(answer.split()) & set(wanted)) / len(wanted), "Name the other animal."
"""


def model(request):
    if "response_format" in request:
        schema = request["response_format"]["json_schema"]["schema"]
        return json.dumps(fitting(schema, request["seed"]))
    return request["messages"][-1]["content"].split()[-1]


def test_a_function_that_raises_stops_the_run_until_it_is_mended(tmp_path):
    def write(fault):
        (tmp_path / "metrics.py").write_text(METRICS.format(fault=fault))

    (tmp_path / "rows.csv").write_text(ROWS)
    client = Client(tmp_path / ".massloop")
    with OpenAIServer(model) as server:
        config = {
            "model": {"name": "scripted", "url": server.url},
            "tasks": {"from": "rows.csv", "input": "text", "answer": "gold", "sample": SAMPLE},
            "score": {"python": "metrics:recall"},
            "sandbox": {"kind": "none"},
            "executors": {"slots": 1},
            "judge": {"tests": 0, "rubric": "Be brief."},
            "search": {"race": {"heats": 1}},
            "training": {"enabled": False},
        }
        (tmp_path / "massloop.yaml").write_text(yaml.safe_dump(config))
        write("row['absent']")
        (problem,) = client.check(tmp_path).problems
        assert 'File "metrics.py", line 4, in recall' in problem

        write("assert answer != 'fox3', 'not three'")
        stopped = client.run(tmp_path)
        assert (stopped.status, stopped.stop_reason) == ("failed", "failures")
        assert stopped.detail.endswith("AssertionError: not three")

        write("")
        status = client.resume(stopped.run)
    assert status.status == "completed"
    scores = status.generations[0].measurements["test"].scores
    assert {name: score.mean for name, score in scores.items()} == {"score": 0.5}
    assert "score_changed" in [warning.code for warning in status.warnings]
    prompts = [json.dumps(request["messages"]) for request in server.requests]
    reflecting = [prompt for prompt in prompts if "Name the other animal." in prompt]
    assert reflecting
    assert all("Be brief." in prompt for prompt in reflecting)
    assert [prompt for prompt in prompts if "dog" in prompt] == reflecting
    with pytest.raises(InputError, match="a run keeps its score function"):
        client.fork(status.run, ["score.python=metrics:other"], at=2)
