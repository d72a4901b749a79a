import re

from benchmarks.suite import FAMILIES, HELD_OUT, PROJECT, write_suite
from massloop.project.config import load_project


def tasks_of(folder, seed, test_seed):
    return load_project(write_suite(folder, seed, test_seed), []).tasks


def texts(tasks, split):
    chosen = [task for task in tasks if task.split == split]
    return [(task.instruction, (task.inputs / "data.txt").read_text()) for task in chosen]


def test_the_loop_gets_no_answer_and_never_sees_a_test_word_or_the_held_out_family(tmp_path):
    tasks = tasks_of(tmp_path / "suite", 1, 2)
    train, test = ([task for task in tasks if task.split == split] for split in ("train", "test"))
    assert len(test) >= 60
    assert {task.id.partition(".")[0] for task in train} == FAMILIES.keys() - {HELD_OUT}
    assert not any(task.answer for task in train)
    visible = [*map(" ".join, texts(tasks, "train")), (PROJECT / "workflow.yaml").read_text()]
    assert not {task.answer for task in test} & set(re.findall(r"\w+", " ".join(visible)))
    for task in test:
        assert re.findall(r"\w+", (task.inputs / "data.txt").read_text()).count(task.answer) == 1


def test_each_split_depends_on_its_own_seed_alone(tmp_path):
    one, other = tasks_of(tmp_path / "one", 1, 2), tasks_of(tmp_path / "other", 3, 2)
    assert texts(one, "test") == texts(other, "test")
    assert texts(one, "train") != texts(other, "train")
