"""The examples of configs and tasks in the docs load."""

import re
from pathlib import Path

from massloop.domain.scorers.registry import scorer_for
from massloop.project.config import load_settings

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert found
    return found


def test_the_example_configs_load(empty):
    for text in blocks("reference.md", "yaml"):
        assert load_settings(empty.write({"massloop.yaml": text}).root).model.name in text


def test_the_example_tasks_load(project):
    project.write({"t.csv": blocks("tasks.md", "csv")[0]})
    assert project.load("tasks=t.csv").tasks[0].answer == "42"
    project.write({"tasks/b/task.toml": blocks("tasks.md", "toml")[0]})
    project.write({"tasks/b/instruction.md": "B", "tasks/b/inputs/prices.csv": ""})
    task = project.load().tasks[1]
    assert (task.split, task.answer, task.timeout_seconds) == ("test", "007", 900)


def test_the_example_mapping_loads(empty):
    rows = "subject,body,category\nLate,It is late.,billing\nBroken,It broke.,bug\nHi,Hello.,other"
    config = "model: {name: org/model}\n" + blocks("tasks.md", "yaml")[0]
    tasks = empty.write({"massloop.yaml": config, "tickets.csv": rows}).load().tasks
    assert [task.text.input for task in tasks] == ["Late\n\nIt is late.", "Broken\n\nIt broke."]


def test_the_table_of_matches_is_true(project):
    row = r"^\| `(.+?)`.* \| `(.+)` \| `(.+)` \| `(.+)` \|$"
    rows = re.findall(row, (DOCS / "tasks.md").read_text(), re.MULTILINE)
    assert len(rows) == 6
    for match, answer, right, wrong in rows:
        value = match.replace(":", " =") if "{" in match else repr(match)
        toml = f"[metadata.massloop]\nmatch = {value}"
        scorer = scorer_for(project.write({"tasks/a/task.toml": toml}).load().tasks[0].match)
        assert (scorer(right, answer), scorer(wrong, answer)) == (True, False)
