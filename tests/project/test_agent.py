"""`agent:` in a config."""

import pytest

from massloop.adapters.artifacts.memory import MemoryArtifacts
from massloop.adapters.artifacts.trees import Tree
from massloop.client.mandates import draw_up
from massloop.domain.documents import digest_of
from massloop.errors import InputError
from massloop.governance.mandate import GrantedTask
from massloop.project.agent import store_folder
from massloop.project.config import load_project, override_settings

OWN = 'agent: {folder: agent, command: [python, "{folder}/main.py"]}'


@pytest.fixture
def load(tmp_path):
    for path in ("tasks/one/instruction.md", "agent/main.py", "agent/.env", "agent/.git/config"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text("text")
    two = "[{id: a, role: A, instruction: A}, {id: b, role: B, instruction: B}]"
    (tmp_path / "team.yaml").write_text(f"agents: {two}")

    def load(lines, *overrides):
        (tmp_path / "massloop.yaml").write_text(f"model: {{name: m}}\n{lines}\n")
        return load_project(tmp_path, overrides)

    return load


def test_a_known_agent_is_named_and_its_prompt_is_the_first_workflow_under_any_preset(load):
    project = load("agent: qwen-code\npreset: paper", "agent.prompt=Be brief.")
    assert (project.settings.agent.name, project.settings.search.strategy) == ("qwen-code", "race")
    assert [each.instruction for each in project.tasks[0].workflow.agents] == ["Be brief."]


def test_hidden_files_are_left_out_and_a_mandate_is_for_the_files_as_they_were(load, tmp_path):
    settings, store = load(OWN).settings, MemoryArtifacts()
    assert store_folder(settings.agent, store, "") == settings.agent.source
    assert [*store.get_document(settings.agent.source, Tree).files()] == ["main.py"]
    tasks = [GrantedTask(id="one", split="train", task=digest_of(b""))]
    mandate = draw_up(settings, None, tasks, {}, "0" * 64)
    assert not mandate.forbids(settings)
    (tmp_path / "agent/main.py").write_text("changed")
    assert mandate.forbids(load(OWN).settings) == "agent"
    assert draw_up(load("").settings, None, tasks, {}, "0" * 64).forbids(settings) == "agent"
    assert override_settings(settings, ["generations=5"]).agent == settings.agent
    with pytest.raises(InputError, match="a run keeps its agent"):
        override_settings(settings, ["agent.prompt=Other."])


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("agent: qwen", "must be 'qwen-code' or 'mini-swe-agent'"),
        ("agent: {folder: agent}", "give either a command"),
        ("agent: {command: python main.py}", "must be a list"),
        ('agent: {command: ["{folder}/main.py"]}', "set agent.folder"),
        ("agent: {folder: gone, command: [x]}", "which is not a folder"),
        ("agent: {folder: ., command: [x]}", "holds tasks with their answers"),
        (f"{OWN}\nsearch: {{strategy: staged}}", "builds teams"),
        (f"{OWN}\nworkflow: team.yaml\nsearch: {{max_agents: 2}}", "has a team"),
    ],
)
def test_a_mistake_is_named(load, lines, words):
    with pytest.raises(InputError, match=words):
        load(lines)


def test_a_link_cannot_bring_the_tasks_into_the_folder(load, tmp_path):
    (tmp_path / "agent/data").symlink_to("../tasks")
    with pytest.raises(InputError, match=r"a link out of agent\.folder"):
        load(OWN)
