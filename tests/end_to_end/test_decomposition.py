"""The default search on free answers, with a model that can do only one step in a reply."""

import json
import re

import pytest
import yaml

from massloop import Client, load
from tests.support.openai_server import OpenAIServer
from tests.support.project import fitting

ROW = re.compile(r"Add (\d+) and (\d+), then (double|keep) it")


def model(request):
    system, given = (request["messages"][place]["content"] for place in (0, -1))
    if "Role: Decomposer" in system:
        a, b, verb = ROW.match(given).groups()
        return json.dumps({"question_1": f"{a}+{b}", "question_2": f"{verb} that"})
    if "response_format" in request:
        schema = request["response_format"]["json_schema"]["schema"]
        return json.dumps(fitting(schema, request["seed"]))
    reports = re.findall(r"^\| (.*)", given, re.MULTILINE)
    if own := re.search(r"^Role: .*(question_\d)$", system, re.MULTILINE):
        question = json.loads(reports[0])[own[1]]
        if "+" in question:
            return str(sum(map(int, question.split("+"))))
        return str(int(reports[-1]) * (1 + question.startswith("double")))
    if "part_solver_2 reported" in given:
        return reports[-1]
    return str(sum(map(int, ROW.match(given).groups()[:2])))


@pytest.mark.parametrize(
    ("verb", "before", "agents", "finding"),
    [
        ("double", 0, 4, "found a team that is ahead of every single agent that it tried"),
        ("keep", 1, 1, "kept one agent: it tried 4 teams, and none did better"),
    ],
)
def test_a_team_that_splits_the_task_is_kept_only_where_it_helps(
    tmp_path, verb, before, agents, finding
):
    def rows(numbers):
        # Nobody gets the first row right, so that the search has something to go on for.
        times = {1: 0, **dict.fromkeys(range(2, 9), 1 + (verb == "double"))}
        return "".join(f"Add {n} and 10, then {verb} it;{(n + 10) * times[n]}\n" for n in numbers)

    files = {"train": [1, 2, 3], "holdout": [4], "test": [5]}
    for split, numbers in files.items():
        (tmp_path / f"{split}.csv").write_text("input;answer\n" + rows(numbers))
    client = Client(tmp_path / ".massloop")
    with OpenAIServer(model) as server:
        config = {
            "model": {"name": "scripted", "url": server.url},
            "tasks": {
                "from": {split: f"{split}.csv" for split in files},
                "instruction": "Work it out.",
                "input": "input",
                "answer": "answer",
            },
            "training": {"enabled": False},
        }
        (tmp_path / "massloop.yaml").write_text(yaml.safe_dump(config))
        status = client.run(tmp_path)
        assert (status.result.before, status.result.after) == (before, 1)
        assert status.generations[1].finding == finding
        with load(client.export("last", to=tmp_path / "out")) as exported:
            assert len(exported.recipe.workflow.agents) == agents
            assert exported(f"Add 20 and 1, then {verb} it") == ("21" if before else "42")
        with client.predictor("last") as predict:
            assert predict(f"Add 3 and 4, then {verb} it") == ("7" if before else "14")
