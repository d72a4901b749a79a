import pytest

from benchmarks.rig import claim
from benchmarks.sentences import sentences, write_project
from massloop.client.init import write_demo
from massloop.project.config import load_project


def test_a_search_gets_no_answer_and_starts_with_the_demos_very_exemplars(tmp_path):
    tasks = load_project(write_project(tmp_path / "ours", sentences("train", 1, 6)), []).tasks
    write_demo(tmp_path)
    (shipped,) = load_project(tmp_path, []).tasks[0].workflow.agents
    assert [task.answer for task in tasks] == [None] * 6
    # As text, since the order of the arguments matters to a small model.
    assert repr(tasks[0].workflow.agents[0].exemplars) == repr(shipped.exemplars)


def test_held_out_tasks_share_only_days_with_those_of_a_search():
    train, test = (
        {word for task in sentences(split, 1, 60) for word in (task.answer, *task.wrong)}
        for split in ("train", "test")
    )
    assert all(word.endswith("day") for word in train & test)
    assert len(test - train) > 12


def test_a_folder_of_results_is_refused_for_other_options(tmp_path):
    claim(tmp_path, tasks=6)
    claim(tmp_path, tasks=6)
    with pytest.raises(SystemExit, match="name a new folder"):
        claim(tmp_path, tasks=9)
