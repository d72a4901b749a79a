from pathlib import Path

import pytest

from massloop.domain.settings import Settings
from massloop.errors import InputError
from massloop.project.config import (
    DEFAULT_MODEL,
    load_project,
    load_settings,
    load_single_task,
    override_settings,
)

MODEL = "model: {name: org/model}\n"


def team(name):
    return f"agents: [{{id: {name}, role: r, instruction: i}}]"


def settings_of(project, text, *overrides):
    return project.write({"massloop.yaml": text}).load(*overrides).settings


def test_a_folder_stands_for_its_config_and_the_rest_has_defaults(project):
    loaded = load_project(project.root)
    assert loaded.settings == Settings(model={"name": "org/model"})
    assert [(task.id, task.instruction) for task in loaded.tasks] == [("a", "Do it.")]


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("training: {learning_rate: 1e-4}", "training.learning_rate", 0.0001),
        ("training: {enabled: no}", "training.enabled", False),
        ("training: {enabled: 'false'}", "training.enabled", False),
        ("training:\n  # steps: 1", "training.steps", 200),
        ("budget: {tokens: 2e6}", "budget.tokens", 2_000_000),
        ("budget: {tokens: 2_000}", "budget.tokens", 2_000),
        ("budget: {tokens: ~}", "budget.tokens", None),
        ("seed: 010", "seed", 10),
        ("seed: 9007199254740993", "seed", 9007199254740993),
        ("name: no", "name", "no"),
        ("name: 007", "name", "007"),
        ("name: 1.10", "name", "1.10"),
        ("name: 2024-03-01", "name", "2024-03-01"),
        ("name: 12:30", "name", "12:30"),
        ("sandbox: {kind: none}", "sandbox.kind", "none"),
        ("roles: {evaluator: {name: 7}}", "roles.evaluator.name", "7"),
        ("judge: &j {max_tokens: 99}\nsearch: {<<: *j, iterations: 1}", "search.max_tokens", 99),
        ("judge: &j {max_tokens: 99}\nsearch: {<<: *j, max_tokens: 50}", "search.max_tokens", 50),
        ("seed: 3\n---\n", "seed", 3),
    ],
)
def test_a_value_is_read_by_the_type_of_its_key(project, text, key, value):
    found = settings_of(project, MODEL + text)
    for part in key.split("."):
        found = getattr(found, part)
    assert (found, type(found)) == (value, type(value))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(70))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("episode:\n  max_trns: 3", 3, "key 'max_trns' in episode. Did you mean max_turns?"),
        ("episode:\nmax_turns: 3", 3, "Did you mean episode.max_turns?"),
        ("episode.max_turns: 3", 2, "nest the keys"),
        ("episode: {max_turns:3}", 2, "with a space"),
        ("budget: {zzz: 1}", 2, "The keys here are tokens, cost, hours."),
        ("seed: 1\nseed: 2", 3, "'seed' is repeated from massloop.yaml:2"),
        ("generations: true", 2, "generations must be a whole number, in digits alone, not 'true'"),
        ("generations: 1.5", 2, "must be a whole number"),
        ("generations: 0", 2, "must be greater than or equal to 1, not '0'"),
        ("seed:", 2, "seed has no value"),
        ("budget: {tokens: 2.000}", 2, "may mean thousands"),
        ("budget:\n  hours: 1:30", 3, "must be a number"),
        ("budget:\n  hours: 1,5", 3, "must be a number"),
        ("budget:\n  hours: inf", 3, "must be a finite number"),
        ("episode: {tools: run}", 2, "must be a list"),
        ("episode: {tools: }", 2, "for an empty list write []"),
        ("episode: {orchestration: fre}", 2, "must be 'guided' or 'free', not 'fre'"),
        ("training: false", 2, "must hold keys, such as enabled"),
        ("collection: {episodes: 2}", 2, "collection: keep (4) is more than episodes (2)"),
        ("training:\n\tsteps: 1", 3, "spaces in place of tabs"),
        ("seed:\xa01\nname: x", 3, "Line 2 has a no-break space"),
        ("name: [a", 3, "not valid YAML"),
        ("name: a\x1bb", 2, "control character"),
        ("name: !!python/name:os.system", 2, "is not supported"),
        ('tasks: "data\\01"', 2, "is a NUL"),
        ("name: &a [*a]", 2, "alias *a"),
        ("---\nseed: 1", 3, "second YAML document"),
        ("tasks: elsewhere", 2, "elsewhere does not exist"),
        ("workflow: gone.yaml", 2, "gone.yaml does not exist"),
        pytest.param("name: " + "[" * 100_000, 2, "nests over 64", id="deep"),
        pytest.param(TOWER, 64, "nests over 64", id="deep by aliases"),
        pytest.param(BOMB, 17, "aliases written out", id="wide by aliases"),
    ],
)
def test_a_mistake_gets_its_line_and_cause(project, text, line, message):
    refusal = project.write({"massloop.yaml": MODEL + text}).refusal()
    assert refusal.startswith(f"massloop.yaml:{line}: ")
    assert message in refusal


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "massloop.yaml is empty"),
        (b"- a", "a config holds keys"),
        (b"seed: 1", "massloop.yaml: model is missing"),
        (b"seed: 1\nname: caf\xe9", "massloop.yaml:2: the file is not UTF-8"),
        (MODEL.encode("utf-16"), "not UTF-8"),
        (MODEL.encode("utf-16-le"), "NUL bytes"),
        pytest.param(b"#" * 1_000_001, "over the limit of 1,000,000 bytes", id="large"),
    ],
)
def test_a_file_that_is_no_config_is_refused(project, content, message):
    assert message in project.write({"massloop.yaml": content}).refusal()


def test_a_file_saved_on_windows_reads_the_same(project):
    assert settings_of(project, "\ufeffmodel:\r\n  name: café\r\n").model.name == "café"


@pytest.mark.parametrize(
    "entry",
    [
        "url: http://u:SECRET@h/v1",
        "api_key_env: sk-SECRET",
        "api_key: SECRET",
        "api_key_env: AWS_SECRET_ACCESS_KEY",
        "api_key_env: HF_TOKEN",
    ],
)
def test_a_pasted_key_is_not_repeated(project, entry):
    assert "SECRET" not in project.refusal("model." + entry.replace(": ", "="))
    project.write({"massloop.yaml": f"model:\n  name: m\n  {entry}"})
    assert "SECRET" not in project.refusal()


def test_the_preset_lies_under_the_file_and_the_flags(project):
    text = "preset: paper\ntraining: {rank: 8}\ncollection:\n"
    settings = settings_of(project, text, "search.iterations=2")
    assert (settings.training.rank, settings.training.learning_rate) == (8, 3e-5)
    assert (settings.search.iterations, settings.search.start) == (2, "first")
    assert (settings.collection.episodes, settings.model.name) == (18, "Qwen/Qwen3.6-27B")
    assert settings_of(project, MODEL, "preset=paper").training.steps == 1624


def test_flags_change_only_what_they_name_and_the_last_wins(project):
    text = MODEL + "episode: {max_turns: 5}\nroles: {evaluator: {name: big}}\nbudget:"
    flags = ["seed=1", "seed=2", "episode={max_tokens: 9}", "episode.tools=[run]", "name=a=b"]
    flags += ["roles.evaluator.url=http://127.0.0.1:1/v1", "budget.hours=1e-1"]
    settings = settings_of(project, text, *flags)
    assert (settings.seed, settings.name, settings.budget.hours) == (2, "a=b", 0.1)
    episode, evaluator = settings.episode, settings.roles.evaluator
    assert (episode.max_turns, episode.max_tokens, episode.tools) == (5, 9, ("run",))
    assert (evaluator.name, evaluator.url) == ("big", "http://127.0.0.1:1/v1")
    assert settings_of(project, text, "roles={}").roles.evaluator is None


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("seed", "--set 'seed': write KEY=VALUE"),
        ("a..b=1", "write KEY=VALUE"),
        ("sed=1", "--set sed: unknown key 'sed'. Did you mean seed?"),
        ("model.nme=1", "--set model.nme: unknown key 'nme' in model"),
        ("seed=many", "--set seed: seed must be a whole number"),
        ("seed=", "--set seed: seed has no value"),
        ("seed.x=1", "--set seed.x: seed must be a whole number"),
        ("name=[", "--set name: not valid YAML"),
        ("name=run #3", "as a comment"),
        ("collection.keep=99", "--set collection.keep: collection: keep (99) is more"),
        ("model.name=./gone", "the model folder gone does not exist"),
    ],
)
def test_a_bad_flag_is_named(project, flag, message):
    assert message in project.refusal(flag)


def test_paths_are_relative_to_the_config(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project.write({"weights/config.json": "{}"})
    (project.root / "python").symlink_to("/bin/sh")
    text = """
        model: {name: weights}
        roles: {evaluator: {name: weights, url: "http://h/v1"}, optimizer: {name: org/hub}}
        sandbox: {python: ./python, readable: [../data]}
    """
    project.write({"massloop.yaml": text})
    settings = load_project(project.root.relative_to(tmp_path)).settings
    weights, roles = str(project.root / "weights"), settings.roles
    assert settings.model.name == weights
    assert (roles.evaluator.name, roles.evaluator.base) == ("weights", weights)
    assert roles.optimizer.name == "org/hub"
    assert settings.sandbox.python == str(project.root / "python")
    assert settings.sandbox.readable == (str(tmp_path / "data"),)


def test_the_configs_workflow_and_contract_fill_in_for_tasks_without(project):
    project.write({"w.yaml": team("shared"), "c.yaml": "files: [shared.md]"})
    project.write({"tasks/b/instruction.md": "B", "tasks/b/workflow.yaml": team("own")})
    project.write({"tasks/b/contract.yaml": "{}"})
    tasks = project.load("workflow=w.yaml", "contract=c.yaml").tasks
    assert [task.workflow.agents[0].id for task in tasks] == ["shared", "own"]
    assert [task.contract.files for task in tasks] == [("shared.md",), ()]


def test_a_mandate_file_is_read_however_its_name_is_spelt_and_two_are_refused(project):
    assert project.load().terms is None
    terms = project.write({"Mandate.yml": "limits: {tokens: 9}"}).load().terms
    assert terms.file.limits.tokens == 9
    assert "both mandates" in project.write({"mandate.yaml": "limits: {}"}).refusal()


def test_a_run_needs_a_train_task_and_one_episode_does_not(project):
    project.write({"tasks/a/task.toml": "metadata.massloop.split = 'test'"})
    assert "no train task" in project.refusal()
    assert load_single_task(project.root / "tasks/a", None, None, []).tasks[0].split == "test"


def test_a_single_task_takes_the_nearest_config_else_the_defaults(project, monkeypatch):
    project.write({"massloop.yaml": MODEL + "tasks: gone/", "w.yaml": team("given")})
    project.write({"tasks/a/workflow.yaml": team("own"), "other.yaml": "model: {name: other}"})
    monkeypatch.chdir(project.root / "tasks/a")
    here = Path()
    loaded = load_single_task(here, None, project.root / "w.yaml", ["seed=4"])
    assert (loaded.settings.model.name, loaded.settings.seed) == ("org/model", 4)
    assert (loaded.tasks[0].id, loaded.tasks[0].workflow.agents[0].id) == ("a", "given")
    assert load_single_task(here, project.root / "other.yaml").settings.model.name == "other"
    (project.root / "massloop.yaml").unlink()
    assert load_single_task(here).settings.model.name == DEFAULT_MODEL
    with pytest.raises(InputError, match="gone does not exist"):
        load_single_task(here / "gone")


def test_settings_load_without_tasks(empty):
    assert load_settings(empty.root, ["seed=3"]).seed == 3
    with pytest.raises(InputError, match=r"gone\.yaml does not exist"):
        load_settings(empty.root / "gone.yaml")


def test_a_runs_settings_change_only_where_a_flag_says(project, tmp_path, monkeypatch):
    before = project.load("preset=paper", "name='007'", "training.learning_rate=1.234e-7").settings
    (tmp_path / "org/model").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert override_settings(before, []).to_json() == before.to_json()
    after = override_settings(before, ["budget.tokens=5"])
    assert after.budget.tokens == 5
    assert after.model_copy(update={"budget": before.budget}) == before
    with pytest.raises(InputError, match="--set tasks: a run keeps its tasks"):
        override_settings(before, ["tasks=x"])


def test_a_panelists_folder_is_found_beside_the_config(project):
    project.write({"judge/config.json": "{}"})
    (panelist,) = project.load("measure.panel=[{name: ./judge}]").settings.measure.panel
    assert panelist.name == str(project.root / "judge")
