"""The examples of configs and tasks in the docs load."""

import re
from pathlib import Path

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
    for language, name in (("csv", "t.csv"), ("json", "t.jsonl")):
        project.write({name: blocks("tasks.md", language)[0]})
        assert project.load(f"tasks={name}").tasks[0].answer == "42"
    project.write({"tasks/b/task.toml": blocks("tasks.md", "toml")[0]})
    project.write({"tasks/b/instruction.md": "B", "tasks/b/inputs/prices.csv": ""})
    task = project.load().tasks[1]
    assert (task.split, task.answer, task.timeout_seconds) == ("test", "007", 900)
