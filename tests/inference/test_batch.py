import csv
import json

import pytest

from massloop import InputError, load
from massloop.inference.batch import answer_file
from tests.support.exports import shouting, write_export
from tests.support.openai_server import Refusal


def listing(tmp_path, texts):
    with (tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("Text", "id"), *((text, n) for n, text in enumerate(texts))])
    return tmp_path / "rows.csv", tmp_path / "answers.csv"


def read(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def asked(model):
    return sorted(request["messages"][-1]["content"] for request in model.requests)


def test_a_failed_row_is_named_and_alone_is_asked_again(tmp_path, predictor, model):
    source, target = listing(tmp_path, ["a", "bad", "é", "a"])
    model.script = lambda request: Refusal(403) if shouting(request) == "BAD" else shouting(request)
    done = answer_file(predictor, source, target)
    assert [(one.row, one.place) for one in done.failed] == [(2, f"{source}:3")]
    assert [(row["id"], row["answer"]) for row in read(target)] == [
        *(("0", "A"), ("1", ""), ("2", "É"), ("3", "A"))
    ]
    assert "403" in read(target)[1]["error"]
    model.script = shouting
    assert answer_file(predictor, source, target).answered == 4
    assert asked(model) == ["Hi", "a", "bad", "bad", "é"]
    assert {path.name for path in tmp_path.iterdir()} == {"export", "rows.csv", "answers.csv"}
    with pytest.raises(InputError, match="exists"):
        answer_file(predictor, source, target)


@pytest.mark.parametrize("killed", [False, True])
def test_an_interruption_loses_no_answer(tmp_path, model, killed):
    source, target = listing(tmp_path, "abcde")

    def interrupt(done, total):
        if done == 3:
            raise KeyboardInterrupt

    with load(write_export(tmp_path / "out", model.url, executors={"slots": 1})) as ask:
        with pytest.raises(KeyboardInterrupt):
            answer_file(ask, source, target, watch=interrupt)
        assert [row["answer"] for row in read(target)] == ["A", "B", "C", "", ""]
        if killed:
            target.unlink()
            journal = tmp_path / "answers.csv.progress"
            journal.write_bytes(journal.read_bytes()[:-9])
        answer_file(ask, source, target)
    assert [row["answer"] for row in read(target)] == list("ABCDE")
    assert asked(model) == list("abcde")


def test_no_edit_is_replaced_and_no_other_models_answer_reused(tmp_path, predictor, model):
    source, target = listing(tmp_path, ["a", ""])
    assert "empty" in answer_file(predictor, source, target).failed[0].error
    with load(tmp_path / "export", {"model.temperature": 1.5}) as other:
        answer_file(other, source, target)
    assert asked(model) == ["a", "a"]
    target.write_text("my corrections")
    with pytest.raises(InputError, match="exists"):
        answer_file(predictor, source, target)


def test_it_stops_when_every_call_fails(tmp_path, predictor, model):
    model.script = lambda _: Refusal(401)
    done = answer_file(predictor, *listing(tmp_path, map(str, range(200))))
    assert "401" in done.stopped
    assert len(done.failed) == len(model.requests) < 50


def test_cells_stay_text_in_a_spreadsheet_and_exact_in_json(tmp_path, predictor):
    texts = ["=1+1", "@a", " -2+3", "-2.5", 'a,"b"\nc']
    source, target = tmp_path / "rows.jsonl", tmp_path / "answers.csv"
    source.write_text("\n".join(json.dumps({"text": text, "answer": 1}) for text in texts))
    answer_file(predictor, source, target)
    assert [row["predicted"] for row in read(target)] == [
        "'=1+1",
        "'@A",
        "'-2+3",
        "-2.5",
        'A,"B"\nC',
    ]
    assert read(target)[0] == {"text": "'=1+1", "answer": "1", "predicted": "'=1+1", "error": ""}
    answer_file(predictor, source, exact := tmp_path / "answers.jsonl")
    first = json.loads(exact.read_text().splitlines()[0])
    assert first == {"text": "=1+1", "answer": 1, "predicted": "=1+1", "error": ""}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("rows.csv", "txt,id\na,1\n", "Did you mean 'txt'"),
        ("rows.jsonl", '{"txt": "a"}', "Did you mean 'txt'"),
        ("rows.csv", 'text,id\na,1\n"b,2\n', "not valid CSV"),
        ("rows.csv", "text,id\n", "has no rows"),
    ],
)
def test_a_broken_file_costs_nothing(tmp_path, predictor, model, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        answer_file(predictor, tmp_path / name, tmp_path / "answers.csv")
    assert not model.requests
    assert not list(tmp_path.glob("answers*"))
