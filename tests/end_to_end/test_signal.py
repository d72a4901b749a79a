"""A labelled list under the defaults: its labels steer, and nothing held out reaches a prompt."""

import json

import pytest
import yaml

from massloop import Client, load
from massloop.errors import InputError
from tests.support.openai_server import OpenAIServer
from tests.support.project import fitting

TOPICS = {"refund": "north", "crash": "south", "password": "east"}


def model(request):
    """It knows no team's name, and copies the last exemplar's if that is on its topic."""
    if "response_format" in request:
        schema = request["response_format"]["json_schema"]["schema"]
        return json.dumps(fitting(schema, request["seed"]))
    *_, prompt, reply, row = ["", *(message["content"] for message in request["messages"])]
    return reply if prompt.split()[:1] == row.split()[:1] else "north"


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("signal"), {}
    for split, count in (("train", 4), ("holdout", 1), ("test", 2)):
        rows = (f"{t} {split}{n}x,{team}\n" for t, team in TOPICS.items() for n in range(count))
        files[split] = f"{split}.csv"
        (folder / files[split]).write_text("text,team\n" + "".join(rows))
    with OpenAIServer(model) as server:
        config = {
            "model": {"name": "scripted", "url": server.url},
            "tasks": {"from": files, "instruction": "Route it.", "input": "text", "answer": "team"},
            "search": {"race": {"heats": 1, "candidates": 2}},
            "training": {"enabled": False},
        }
        (folder / "massloop.yaml").write_text(yaml.safe_dump(config))
        client = Client(folder / ".massloop")
        yield folder, client, client.run(folder), [*server.requests]


def test_the_labels_teach_what_the_model_could_not_know(searched):
    folder, client, status, requests = searched
    assert (status.result.before, status.result.after) == (pytest.approx(1 / 3, abs=1e-3), 1)
    assert status.usage.verdicts == 0
    assert {
        r["temperature"] for r in requests if "train0x" in r["messages"][-1]["content"][-9:]
    } == {0}
    client.export(status.run, to=folder / "found")
    assert load(folder / "found")("password lost") == "east"


def test_no_holdout_or_test_row_is_in_any_prompt_but_its_own(searched):
    texts = [[message["content"] for message in request["messages"]] for request in searched[3]]
    rewordings = [each[-1] for each in texts if "Where it goes wrong" in each[-1]]
    assert len(rewordings) == 1
    assert 'Expected: "south"' in rewordings[0]
    for *earlier, last in texts:
        shown = " ".join(earlier if len(last.split()) == 2 else [*earlier, last])
        assert not any(f"{split}{n}x" in shown for split in ("holdout", "test") for n in range(2))
        assert last not in earlier


def test_an_exported_workflow_is_not_scored_on_rows_that_are_its_exemplars(searched, tmp_path):
    folder, client, status, _ = searched
    client.export(status.run, to=tmp_path / "found")
    start = f"workflow={tmp_path / 'found/workflow.yaml'}"
    assert client.check(folder, [start], offline=True).ok
    (tmp_path / "new.csv").write_text("text,team\nCrash  train1x,south\n")
    with pytest.raises(InputError, match=r"1 of the holdout and test rows.* exemplars"):
        client.check(folder, [start, f"tasks.from.test={tmp_path / 'new.csv'}"], offline=True)


def test_the_audit_computes_the_race_again(searched):
    folder, client, status, _ = searched
    audit = client.audit_verify(status.run, trust=next(folder.rglob("principal.pub")))
    assert (audit.ok, audit.not_checked) == (True, [])
