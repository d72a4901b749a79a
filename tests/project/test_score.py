import json

import pytest

from massloop.errors import InputError
from massloop.project import code
from massloop.project.config import load_project

ROWS = "text,gold,Weight\n" + "".join(f"Line {n},word {n}, 0{n}\n" for n in range(10))
CONFIG = (
    "model: {name: m}\ntasks: {from: rows.csv, input: text, answer: gold}\n"
    "score: {python: 'metrics:f1'}\n"
)
F1 = "def f1(answer, expected): return 1\n"


@pytest.fixture
def load(tmp_path):
    def load(files, *overrides):
        for name, text in {"massloop.yaml": CONFIG, "rows.csv": ROWS, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_project(tmp_path, overrides)

    return load


def test_the_source_is_the_module_with_what_it_imports_and_what_is_listed(load):
    wanted = {
        "data/stop.txt": "the",
        "metrics.py": "\ufeffimport os, words\r\nfrom text.scores import f1\r\n",
        "text/__init__.py": "",
        "text/near.py": "import metrics",
        "text/scores.py": f"from . import near\n{F1}",
        "words.py": "",
    }
    others = {"other.py": "", "text/unused.py": "", ".env": "KEY=1", "data/.env": "KEY=1"}
    project = load(wanted | others, "score.files=[data]")
    assert project.score.files == {name: text.encode() for name, text in wanted.items()}
    assert load({}, "score.python=text/scores.py:f1").score.python == "text.scores:f1"


@pytest.mark.parametrize(
    ("source", "override", "message"),
    [
        (F1, "score.python=metrics.f1", "MODULE:FUNCTION"),
        (F1, "score.python=../metrics:f1", "MODULE:FUNCTION"),
        (F1, "score.python=metric:f1", r"metric\.py, which does not exist"),
        (F1, "score.python=metrics:F1", "has no function F1. Did you mean f1"),
        (F1, "score.files=[../x]", "inside"),
        (F1, "score.files=[.]", "inside"),
        (F1, "score.files=[absent.txt]", r"absent\.txt, which does not exist"),
        ("\ndef f1(:", "seed=0", r"metrics\.py:2: not valid Python"),
        (F1.encode("utf-16"), "seed=0", "save it again as UTF-8"),
    ],
)
def test_a_mistake_is_named(load, source, override, message):
    with pytest.raises(InputError, match=message):
        load({"metrics.py": source}, override)


def test_a_source_past_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(code, "MAX_SOURCE_MB", 1)
    with pytest.raises(InputError, match=r"with big\.bin, the score function is over 1 MB"):
        load({"metrics.py": F1, "big.bin": bytes(1 << 20)}, "score.files=[big.bin]")


def test_columns_are_kept_only_for_a_function_that_takes_them(load):
    assert {task.row for task in load({"metrics.py": F1}).tasks} == {None}
    files = {"metrics.py": "def f1(answer, row): return 1"}
    assert load(files).tasks[0].row == {"text": "Line 0", "gold": "word 0", "Weight": "00"}
    rows = [{"text": f"{n}", "gold": "a", "all": [1.5, {"b": None}, True, "2"]} for n in range(3)]
    files["rows.jsonl"] = "\n".join(map(json.dumps, rows))
    assert load(files, "tasks.from=rows.jsonl").tasks[0].row == rows[0]


def test_rows_without_an_answer_are_scored_only_if_no_row_has_one(load):
    tasks = load({"metrics.py": F1}, "tasks.answer=null").tasks
    assert all(task.scored and task.is_sealed for task in tasks)
    assert [task.split for task in tasks if task.is_scripted] == ["train"]
    partly = {"rows.csv": ROWS + "Unlabelled,,1\n"}
    tasks = load(partly, "tasks.from={train: rows.csv}").tasks
    assert [task.text.input for task in tasks if not task.scored] == ["Unlabelled"]
