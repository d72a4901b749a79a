import json
from collections import Counter

import pytest

from massloop.project.lists import sampling


def rows(count, start=0):
    """Sorted by class, with 60%, 30% and 10% of them in each."""
    kinds = ["a"] * 6 + ["b"] * 3 + ["c"]
    return [{"q": f"Row {start + n}", "a": kinds[n * 10 // count]} for n in range(count)]


def splits(folder, *overrides):
    found = {"train": set(), "holdout": set(), "test": set()}
    for task in folder.load(*overrides).tasks:
        found[task.split].add(task.text.input)
    return found


def sizes(folder, *overrides):
    return tuple(map(len, splits(folder, *overrides).values()))


@pytest.mark.parametrize(
    ("count", "sample", "expected"),
    [
        (1_000, {}, (200, 100, 200)),
        (240, {}, (96, 48, 96)),
        (240, {"test": 30}, (140, 70, 30)),
        (240, {"train": 20, "holdout": 0, "test": 10}, (20, 0, 10)),
        (100, {"train": 100, "holdout": 50, "test": 50}, (50, 25, 25)),
        (1, {}, (1, 0, 0)),
    ],
)
def test_a_short_list_is_shared_among_the_splits(mapped, count, sample, expected):
    assert sizes(mapped(rows(count), input="q", answer="a", sample=sample)) == expected


def test_each_split_has_the_classes_in_their_shares(mapped):
    tasks = mapped(rows(1_000), input="q", answer="a").load().tasks
    for split, size in (("train", 200), ("holdout", 100), ("test", 200)):
        counts = Counter(task.answer for task in tasks if task.split == split)
        assert counts == {"a": size * 0.6, "b": size * 0.3, "c": size * 0.1}


def test_the_seed_alone_decides_the_draw(mapped):
    first = splits(folder := mapped(rows(1_000), input="q", answer="a"))
    assert splits(folder, "seed=1")["test"] != first["test"]
    assert splits(folder, "tasks.sample.train=20")["test"] == first["test"]
    assert splits(mapped(rows(1_000)[::-1], input="q", answer="a")) == first


def test_one_input_is_one_task_whatever_its_case_spacing_or_answer(mapped):
    again = [{"q": f" {row['q'].upper()}", "a": "c"} for row in rows(100)]
    project = mapped(rows(100) + again, input="q", answer="a").load()
    assert sorted(task.text.input for task in project.tasks) == sorted(r["q"] for r in rows(100))
    assert "same input as another row: 100 of the rows" in project.listing.notes[0]


def test_no_train_row_has_the_input_of_any_row_of_the_test_file(mapped, monkeypatch):
    monkeypatch.setattr(sampling, "POOL", 60)
    sample = {"train": 10, "holdout": 5, "test": 5}
    folder = mapped(rows(400), input="q", answer="a", sample=sample)
    tests = rows(2_000, start=200)
    folder.write({"u.jsonl": "\n".join(map(json.dumps, tests))})
    found = splits(folder, "tasks.from={train: t.jsonl, test: u.jsonl}")
    assert tuple(map(len, found.values())) == (10, 5, 5)
    assert not (found["train"] | found["holdout"]) & {row["q"] for row in tests}
    assert found["test"] <= {row["q"] for row in tests}


def test_a_split_column_is_obeyed(mapped):
    given = [("x", "Test"), ("x", "train"), ("y", "train"), ("z", "validation"), ("w", "")]
    folder = mapped([{"q": text, "split": split} for text, split in given], input="q")
    assert splits(folder) == {"train": {"y", "w"}, "holdout": {"z"}, "test": {"x"}}
    assert "t.jsonl:1: split must be" in mapped([{"q": "x", "split": "2"}], input="q").refusal()


def test_dropping_rows_as_they_are_read_does_not_change_the_draw(mapped, monkeypatch):
    folder = mapped(rows(2_000), input="q", sample={"train": 20, "holdout": 10, "test": 20})
    whole = splits(folder)
    monkeypatch.setattr(sampling, "POOL", 50)
    assert splits(folder) == whole


def test_rows_given_as_train_need_no_answer_and_never_measure(mapped):
    bare = [{"q": f"Bare {n}", "a": ""} for n in range(40)]
    folder = mapped(bare + rows(10), input="q", answer="a")
    tasks = folder.load("tasks.from={train: t.jsonl}").tasks
    assert [task.split for task in tasks if task.answer is None] == ["train"] * 40
    assert [task.split for task in tasks if task.answer] == ["test"] * 10
