"""With no labels: the judge finds its ways, search its team, and training the surest rows."""

import json
import re
from types import SimpleNamespace

import pytest
import yaml

from massloop import Client, load
from massloop.errors import FatalError
from tests.support.browsing import browsing, text_of
from tests.support.openai_server import OpenAIServer
from tests.support.project import Cli, capable_model
from tests.support.tiny_model import make_tiny_model

TOPICS = {"billing": "refund", "software_bug": "crash", "login": "password"}
LEAN = {"billing": -1, "software bug": -9, "login": -5}


def truth(text):
    return next((kind for kind, word in TOPICS.items() if word in text), "")


def likelihood(messages):
    """Forward, it is misled on a quarter of the rows, and in reverse on another quarter."""
    last, text = messages[-1]["content"], " ".join(message["content"] for message in messages[1:])
    named = next((kind for kind in LEAN if kind in last), "")
    number = int(found[0]) if (found := re.search(r"\d+", text)) else 3
    forward = messages[-1]["role"] == "assistant"
    if not (named and truth(text)):
        return LEAN.get(named, 0) * forward
    right, misled = named == truth(text).replace("_", " "), number % 4 == forward
    return LEAN[named] * forward - 9 + right * (-1 if misled else 4 + number / 100)


def model(request):
    """Asked outright it says the first thing allowed, until it has been trained."""
    last = request["messages"][-1]["content"]
    if "prompt_logprobs" in request:
        return {"content": "x", "prompt_logprob": likelihood(request["messages"])}
    if request.get("continue_final_message"):
        return (
            f" word on my {next(word for kind, word in TOPICS.items() if kind[:5] in last)}\nMore"
        )
    if wanted := re.search(r'the answer is "(.+)"', last):
        return json.dumps({"input": f"About my {TOPICS[wanted[1].replace(' ', '_')]}"})
    if allowed := request.get("structured_outputs", {}).get("choice"):
        knows = request["model"] != "scripted" and truth(last) in allowed
        return truth(last) if knows else allowed[0]
    return capable_model(request)


def write_project(folder, url, **config):
    rows = (f"A {word} {n},{kind}\n" for n in range(14) for kind, word in TOPICS.items())
    (folder / "rows.csv").write_text("text,kind\n" + "".join(rows))
    tasks = {"from": "rows.csv", "instruction": "Sort it.", "input": "text", "answer": "kind"}
    usual = {
        "model": {"name": "scripted", "url": url, "base": str(make_tiny_model(folder / "tiny"))},
        "tasks": tasks | {"sample": {"train": 30, "holdout": 6, "test": 6}},
        "signal": "self",
        "search": {"race": {"heats": 1, "batch": 30}},
    }
    (folder / "massloop.yaml").write_text(yaml.safe_dump(usual | config))
    return Client(folder / ".massloop")


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unlabelled")
    training = {"steps": 2, "rank": 2, "rehearsal": 0, "objective": "dpo"}
    with OpenAIServer(model) as server:
        client = write_project(folder, server.url, training=training, collection={"share": 0.6})
        status = client.run(folder)
    return SimpleNamespace(folder=folder, client=client, status=status, made=status.generations[1])


def test_the_ways_that_pass_find_a_team_that_beats_its_members(done):
    assert {name for name, way in done.status.judge.ways.items() if way.weight} == {
        "solve",
        "reverse",
    }
    shown = done.client.show(next(iter(done.made.workflows.values())))
    assert [agent.view for agent in shown.workflow.agents] == ["forward", "reverse"]
    assert "Generation 1's search found a team" in Cli(done.folder)("status", "last").stdout
    assert (done.status.result.before, done.status.result.after) == (
        pytest.approx(1 / 3, abs=1e-3),
        1,
    )


def test_the_surest_rows_of_each_answer_are_trained_on_with_what_lost(done, tmp_path):
    assert (done.made.episodes_chosen, done.made.rows_dropped) == (18, 12)
    done.client.export("last", to=tmp_path / "out")
    lines = next((tmp_path / "out").rglob("dataset.jsonl")).read_text().splitlines()
    said = [[m["content"] for m in json.loads(line)["messages"][-2:]] for line in lines]
    assert sorted(answer for _, answer in said) == sorted([*TOPICS] * 6)
    assert all(truth(text) == answer for text, answer in said)
    (lineage,) = done.client.lineage("last").generations[-1:]
    assert sum(one.use == "train" for task in lineage.tasks for one in task.episodes) == 18
    ratings = [e for e in done.client.events("last") if e.payload.get("rejected")]
    assert len(ratings) == 30


def test_it_is_audited_and_rebuilt(done):
    audit = done.client.audit_verify("last", trust=next(done.folder.rglob("principal.pub")))
    assert (audit.ok, audit.not_checked) == (True, [])
    assert done.client.rebuild("last", generation=1).matches


def test_a_rating_and_a_known_pair_are_shown(done):
    run, row = done.status.run, next(iter(done.made.workflows))
    rating, pair = f"g1/{row}/rating", "g1/@all/judge-test-1"
    assert "the best other choice" in Cli(done.folder)("show", rating).stdout
    with browsing(done.folder / ".massloop") as console:
        assert "by way of judging: reverse" in text_of(
            console.get(f"/runs/{run}/verdicts/{rating}")
        )
        assert "input that it wrote" in text_of(console.get(f"/runs/{run}/verdicts/{pair}"))
        assert "log-odds" in text_of(
            console.get(f"/runs/{run}/episodes/g1/{row}/collect-1?conversation=2")
        )


def test_a_team_that_is_no_better_is_not_kept_and_one_agent_is_served(tmp_path):
    def never_misled(request):
        messages = [m | {"content": re.sub(r"\d+", "", m["content"])} for m in request["messages"]]
        return model(request | {"messages": messages})

    with OpenAIServer(never_misled) as server:
        client = write_project(tmp_path, server.url, training={"enabled": False})
        status = client.run(tmp_path)
        assert (
            status.generations[1].finding == "kept one agent: it tried 1 team, and none did better"
        )
        with load(client.export("last", to=tmp_path / "out")) as exported:
            assert exported("A new crash") == "software_bug"
            server.script = lambda _: "billing"
            with pytest.raises(FatalError, match="Serve the model with vLLM"):
                exported("A new crash")
