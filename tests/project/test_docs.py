"""docs/configuration.md and docs/tasks.md, against the code."""

import re
from pathlib import Path

import pytest

from massloop.domain.documents import Document
from massloop.project.config import Config, load_settings

DOCS = Path(__file__).parents[2] / "docs"
CONFIGURATION = (DOCS / "configuration.md").read_text()
DEFAULTS = dict(re.findall(r"^\| `([a-z_.]+)` \| `?(.+?)`? \| .+ \|$", CONFIGURATION, re.MULTILINE))


def keys(kind, prefix=""):
    for name, field in kind.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Document):
            yield from keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def flat(settings):
    sections = {"": settings.model_dump()}
    sections |= {f"{name}.": part for name, part in sections[""].items() if isinstance(part, dict)}
    return {
        prefix + key: pytest.approx(value, rel=1e-3) if isinstance(value, float) else value
        for prefix, section in sections.items()
        for key, value in section.items()
        if not isinstance(value, dict)
    }


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert found
    return found


def test_the_page_lists_every_key_and_no_other():
    assert sorted(DEFAULTS) == sorted(keys(Config))


def test_the_listed_defaults_are_the_real_ones(project):
    flags = [f"{key}={value}" for key, value in DEFAULTS.items() if key != "model.name"]
    assert flat(project.load(*flags).settings) == flat(project.load().settings)


def test_the_listed_preset_is_the_real_one(project):
    flags = [
        f"{section}={{{values.replace('`', '')}}}"
        for section, values in re.findall(
            r"^\| ([a-z]+) \| (`.+`) \|$", CONFIGURATION, re.MULTILINE
        )
    ]
    project.write({"massloop.yaml": "preset: paper"})
    listed = project.load("preset=null", *flags).settings
    assert listed == project.load().settings.model_copy(update={"preset": None})


def test_the_example_configs_load(empty):
    for text in blocks("configuration.md", "yaml"):
        assert load_settings(empty.write({"massloop.yaml": text}).root).model.name in text


def test_the_example_tasks_load(project):
    for language, name in (("csv", "t.csv"), ("json", "t.jsonl")):
        project.write({name: blocks("tasks.md", language)[0]})
        assert project.load(f"tasks={name}").tasks[0].answer == "42"
    project.write({"tasks/b/task.toml": blocks("tasks.md", "toml")[0]})
    project.write({"tasks/b/instruction.md": "B", "tasks/b/inputs/prices.csv": ""})
    task = project.load().tasks[1]
    assert (task.split, task.answer, task.timeout_seconds) == ("test", "007", 900)
