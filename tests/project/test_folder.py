import os

import pytest

from massloop.project import contents, sources
from massloop.project.sources import TaskSource

OURS = "[metadata.massloop]\n"


def in_task(project, files):
    return project.write({f"tasks/a/{name}": content for name, content in files.items()})


def test_every_part_of_a_task_is_found(project):
    toml = OURS + 'protected = ["./data/", "data/x.csv"]\nanswer = "007"\n'
    toml += "[agent]\ntimeout_sec = 90.5\n[verifier]\ntimeout_sec = 30\n"
    files = {"task.toml": toml, "inputs/data/x.csv": "1", "known_bad/x": ""}
    files |= {"tests/test.sh": "true", "guards/g.sh": "true", "instruction.md": "\ufeffA\r\nB\r\n"}
    folder = project.root / "tasks/a"
    assert in_task(project, files).load().tasks == (
        TaskSource(
            id="a",
            instruction="A\nB",
            inputs=folder / "inputs",
            protected=("data", "data/x.csv"),
            timeout_seconds=90.5,
            answer="007",
            tests=folder / "tests",
            guards=folder / "guards",
            known_bad=folder / "known_bad",
            verifier_timeout_seconds=30,
        ),
    )


@pytest.mark.parametrize("answer", ["42", "1.10", "true", "2024-03-01"])
def test_an_answer_without_quotes_keeps_its_spelling(project, answer):
    in_task(project, {"task.toml": f"{OURS}answer = {answer}"})
    assert project.load().tasks[0].answer == answer


def test_stray_and_hidden_files_are_no_problem(project):
    project.write(dict.fromkeys(["tasks/README.md", "tasks/.git/x", "tasks/__MACOSX/x"], ""))
    strays = [".DS_Store", "Task.md", "workflow.yaml.bak", "workflow2.yaml", "workflow_b.yaml"]
    in_task(project, dict.fromkeys([*strays, "solution/solve.sh", "guards/.gitkeep"], ""))
    assert project.load().tasks == (TaskSource(id="a", instruction="Do it."),)


def test_a_task_list_beside_task_folders_is_refused_and_other_data_is_not(project):
    assert project.write({"tasks/prices.csv": "day,price\n1,2"}).load().tasks
    refusal = project.write({"tasks/mine.csv": "id,instruction\nb,Do it."}).refusal()
    assert "mine.csv would be ignored" in refusal


def test_tasks_may_be_one_task_folder(project):
    assert [task.id for task in project.load("tasks=tasks/a/").tasks] == ["a"]


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("workflow.yml", "workflow.yaml"),
        ("Workflow.yaml", "workflow.yaml"),
        ("worklfow.yaml", "workflow.yaml"),
        ("contracts.yaml", "contract.yaml"),
        ("INSTRUCTIONS.txt", "instruction.md"),
        ("task.tml", "task.toml"),
        ("input/x", "inputs"),
        ("known-bad/x", "known_bad"),
        ("test.sh", "tests/test.sh"),
    ],
)
def test_a_misspelt_name_is_refused_and_not_ignored(project, name, meant):
    assert f"would be ignored; rename it to {meant}," in in_task(project, {name: "x"}).refusal()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"instruction.md": " \n"}, "instruction.md: the instruction is empty"),
        ({"instruction.md": "x" * 100_001}, "the limit is 100,000"),
        ({"../b/notes.txt": ""}, "tasks/b has no instruction.md"),
        ({"../my task/instruction.md": "x"}, "'my task' cannot be a task's id"),
        ({"inputs": "x"}, "inputs is a file"),
        ({"contract.yaml": "# later"}, "contract.yaml is empty"),
        ({"guards/g.sh": "true"}, "guards has no known_bad/"),
        ({"guards/g.py": "pass", "known_bad/x": ""}, "guards has no <name>.sh"),
        ({"tests/run.sh": "true"}, "tests has no test.sh"),
        ({"tests/test.sh": ""}, "checks nothing"),
        ({"tests/test.sh": "true\r\n"}, "Windows line ends"),
        (
            {"inputs/x.csv": "", "task.toml": OURS + 'protected = ["inputs/x.csv"]'},
            "task.toml:2: protected 'inputs/x.csv' is not among the inputs",
        ),
    ],
)
def test_a_broken_task_is_refused(project, files, message):
    assert message in in_task(project, files).refusal()


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (OURS + "answer = 007", 2, "not valid TOML"),
        (OURS + 'answer = " "', 2, "the answer is empty"),
        (OURS + 'splt = "test"', 2, "Did you mean split?"),
        (OURS + 'split = "dev"', 2, "must be 'train', 'holdout' or 'test'"),
        (OURS + 'protected = "x"', 2, "must be a list"),
        ('split = "test"', 1, "split under [metadata.massloop]"),
        ('[metadata]\nsplit = "test"', 2, "split under [metadata.massloop]"),
        (OURS + '[agent]\nanswer = "4"', 3, "answer under [metadata.massloop]"),
        ('[massloop]\nsplit = "test"', 1, "Did you mean [metadata.massloop]?"),
        ('[metadata.masloop]\nsplit = "test"', 1, "Did you mean [metadata.massloop]?"),
        ("[agents]\ntimeout_sec = 1", 1, "Did you mean [agent]?"),
        ("[agent]\ntimeout_seconds = 1", 2, "timeout_sec under [agent]"),
        ("[agent]\ntimeout_sec = true", 2, "must be a number"),
        ("\n[verifier]\ntimeout_sec = 0", 3, "must be greater than 0"),
        ("agent = 1", 1, "must be a table"),
    ],
)
def test_a_mistake_in_task_toml_gets_its_line_and_cause(project, text, line, message):
    refusal = in_task(project, {"task.toml": text}).refusal()
    assert refusal.startswith(f"tasks/a/task.toml:{line}: ")
    assert message in refusal


@pytest.mark.parametrize("depth", [100, 5_000])
def test_deep_toml_is_refused(project, depth):
    in_task(project, {"task.toml": "a = " + "[" * depth + "]" * depth})
    assert "nests over 64" in project.refusal()


def test_a_tasks_folder_without_tasks_says_what_to_add(empty):
    assert "tasks does not exist" in empty.refusal()
    (empty.root / "tasks").mkdir()
    assert "tasks has no tasks; add a folder" in empty.refusal()
    assert "point `tasks` at the file all.csv" in empty.write({"tasks/all.csv": ""}).refusal()


def test_a_link_to_a_task_that_has_gone_is_missed_aloud(project):
    (project.root / "tasks/b").symlink_to("gone")
    assert "tasks/b does not exist" in project.refusal()


@pytest.mark.parametrize("target", ["../instruction.md", "/etc", "../inputs/x", "here/../task"])
def test_a_link_may_not_lead_out_of_the_inputs(project, target):
    inputs = in_task(project, {"inputs/x": ""}).root / "tasks/a/inputs"
    (inputs / "here").symlink_to(".")
    assert project.load().tasks[0].inputs == inputs
    (inputs / "link").symlink_to(target)
    assert "inputs/link is a link that leads outside" in project.refusal()


def test_inputs_may_not_hold_the_sealed_checks(project):
    (in_task(project, {"tests/test.sh": "true"}).root / "tasks/a/inputs").symlink_to(".")
    assert "where agents read" in project.refusal()


@pytest.mark.parametrize("name", ["inputs/pipe", "contract.yaml"])
def test_a_pipe_is_refused_and_not_waited_on(project, name):
    os.mkfifo(in_task(project, {"inputs/x": ""}).root / "tasks/a" / name)
    assert name in project.refusal()


def test_limits_on_inputs_and_tasks_hold(project, monkeypatch):
    in_task(project, {"inputs/big": b"x" * (1 << 20), "inputs/more": "x"})
    assert "inputs holds over 1 MB" in project.refusal("sandbox.workspace_mb=1")
    monkeypatch.setattr(contents, "MAX_FILES", 1)
    assert "inputs holds over 1 files" in project.refusal()
    monkeypatch.setattr(sources, "MAX_TASKS", 1)
    assert "over 1 tasks" in project.write({"tasks/b/instruction.md": "x"}).refusal()
