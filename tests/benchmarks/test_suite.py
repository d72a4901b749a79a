import re

from benchmarks import suite
from benchmarks.gain import FINAL_TESTS, VARIANTS
from massloop.project.config import load_project


def written(folder, test_seed=FINAL_TESTS):
    train, test = suite.draw("train", 1, suite.TRAINING), suite.draw("test", test_seed, suite.TESTS)
    return suite.write_suite(folder / "suite", train, test)


def words_of(task):
    return re.findall(r"\w+", f"{task.instruction} {(task.inputs / 'input.txt').read_text()}")


def test_the_loop_gets_no_answer_and_never_sees_a_test_word_or_the_held_out_family(tmp_path):
    tasks = load_project(written(tmp_path), []).tasks
    train, test = ([task for task in tasks if task.split == split] for split in ("train", "test"))
    assert len(test) >= 60
    assert {task.id.partition(".")[0] for task in train} == suite.FAMILIES.keys() - {suite.HELD_OUT}
    assert not any(task.answer for task in train)
    visible = {word for task in train for word in words_of(task)}
    for path in suite.PROJECT.iterdir():
        visible.update(re.findall(r"\w+", path.read_text()))
    assert not {task.answer for task in test} & visible
    for task in test:
        assert words_of(task).count(task.answer) == 1


def test_no_final_test_task_was_tuned_on():
    tuned, final = (
        set(suite.draw("test", seed, suite.TESTS).values())
        for seed in (suite.DEVELOPMENT, FINAL_TESTS)
    )
    assert len(final) == 65
    assert not tuned & final


def test_every_ablation_is_a_config_that_loads_and_differs_from_the_others(tmp_path):
    config = written(tmp_path)
    projects = {name: load_project(config, overrides) for name, overrides in VARIANTS.items()}
    assert not any(task.contract for task in projects["random"].tasks)
    assert all(task.contract for task in projects["no-judge"].tasks)
    made = {repr((each.settings, each.tasks[-1])) for each in projects.values()}
    assert len(made) == len(VARIANTS)
