import csv
import gzip
import io
import json
import zipfile
from datetime import date
from xml.sax.saxutils import escape

import pyarrow
import pyarrow.parquet
import pytest

from massloop.project.lists import records
from massloop.project.lists.tables import csv_rows

TABLE = [["Text", "Total"], ['Say "é",\nand stop', "18"], ["007", "1.5"]]
OBJECTS = [{"Text": text, "Total": json.loads(total)} for text, total in TABLE[1:]]
LINES = "".join(json.dumps(row) + "\n" for row in OBJECTS)
EXPECTED = [("row-1", *TABLE[1]), ("row-2", *TABLE[2])]


def delimited(separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(TABLE)
    return text.getvalue()


def parquet(rows, **metadata):
    data = io.BytesIO()
    table = pyarrow.Table.from_pylist(rows).replace_schema_metadata(metadata)
    pyarrow.parquet.write_table(table, data)
    return data.getvalue()


def workbook(**sheets):
    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    def relations(*links):
        kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        items = (f'<Relationship Id="{i}" Type="{kinds}/{k}" Target="{t}"/>' for i, k, t in links)
        return f"<Relationships>{''.join(items)}</Relationships>"

    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as book:
        names = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        book.writestr("_rels/.rels", relations(("book", "officeDocument", "xl/workbook.xml")))
        book.writestr("xl/workbook.xml", f"<workbook><sheets>{names}</sheets></workbook>")
        links = ((name, "worksheet", f"worksheets/{name}.xml") for name in sheets)
        book.writestr("xl/_rels/workbook.xml.rels", relations(*links))
        for name, rows in sheets.items():
            body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            sheet = f"<worksheet><sheetData>{body}</sheetData></worksheet>"
            book.writestr(f"xl/worksheets/{name}.xml", sheet)
    return data.getvalue()


SHEET = [TABLE[0], *(list(row.values()) for row in OBJECTS)]
SAVED = {
    "t.csv": delimited(),
    "windows.CSV": "\ufeff" + delimited(";"),
    "titled.csv": "Text\nExported on 1 May, by Ann\n\n" + delimited() + ",\n",
    "joined.csv": delimited().replace("007", "\ufeffText,Total\r\n007"),
    "t.tsv": delimited("\t"),
    "t.csv.gz": gzip.compress(delimited().encode()),
    "t.jsonl": LINES,
    "t.jsonl.gz": gzip.compress(LINES.encode()),
    "t.json": json.dumps(OBJECTS, indent=2),
    "lines.json": LINES,
    "wrapped.json": json.dumps({"count": 2, "tickets": OBJECTS}),
    "t.parquet": parquet(OBJECTS),
    "t.xlsx": workbook(Notes=[["Read me"]], Rows=[["Our totals"], [], *SHEET]),
}


def rows(folder, *overrides):
    return [(task.id, task.text.input, task.answer) for task in folder.load(*overrides).tasks]


@pytest.mark.parametrize("name", SAVED)
def test_a_list_reads_the_same_however_it_was_saved(mapped, name):
    assert rows(mapped(SAVED[name], name, input="text", answer="total")) == EXPECTED


@pytest.mark.parametrize("name", SAVED)
def test_a_missing_column_lists_those_that_exist(mapped, name):
    message = mapped(SAVED[name], name, input="{text} {totl}").refusal()
    assert "no column 'totl'. The columns are 'Text', 'Total'. Did you mean 'Total'?" in message


MISTAKES = {
    "cut.csv.gz": (SAVED["t.csv.gz"][:-9], "is not a whole gzip file"),
    "plain.csv.gz": (delimited(), "is not a whole gzip file"),
    "wide.csv": (delimited().encode("utf-16"), "wide.csv:1: the file is not UTF-8"),
    "comma.csv": ("text,total\nStop, look,3", "comma.csv:2: the row has 3 cells under 2"),
    "twice.csv": ("text,Text\na,b", "twice.csv:1: text is there twice"),
    "empty.csv": ("text\n\n", "empty.csv has no row to use"),
    "bad.parquet": ("text", "cannot be read as Parquet"),
    "image.parquet": (parquet([{"text": {"bytes": b"x"}}]), "row 1: text is not text"),
    "texts.json": ('["a"]', "row 1: a row must be an object"),
    "columns.json": ('{"text": {"0": "a"}}', "must hold one list of objects"),
    "two.xlsx": (workbook(A=SHEET, B=SHEET), "the sheets 'A', 'B' all have these columns"),
    "gone.csv": ("", "gone.csv does not exist"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_file_that_cannot_be_read_gets_its_cause(mapped, name):
    content, message = MISTAKES[name]
    assert message in mapped(content, name, input="text").refusal()


def test_a_sheet_can_be_named(mapped):
    folder = mapped(workbook(A=SHEET[:2], B=SHEET), "t.xlsx", input="text", answer="total")
    assert rows(folder, "tasks.sheet=B") == EXPECTED
    assert "no sheet 'C', only 'A', 'B'" in folder.refusal("tasks.sheet=C")


def test_json_past_its_limit_is_refused(mapped, monkeypatch):
    monkeypatch.setattr(records, "MAX_JSON_CHARS", 50)
    assert "save it as JSON Lines" in mapped(SAVED["t.json"], "t.json", input="text").refusal()


def test_typed_cells_read_as_people_write_them(mapped):
    row = {"a": date(2024, 3, 1), "b": 0.1 + 0.2, "c": True, "d": float("nan"), "e": {"n": [1]}}
    folder = mapped(parquet([row]), "t.parquet", input="{a}|{b}|{c}|{d}|{e}")
    assert rows(folder)[0][1] == '2024-03-01|0.3|true||{"n": [1]}'


def test_numbered_classes_in_parquet_get_their_names(mapped):
    features = {"label": {"names": ["no", "yes"], "_type": "ClassLabel"}}
    described = json.dumps({"info": {"features": features}})
    data = parquet([{"text": "a", "label": 1}], huggingface=described)
    assert rows(mapped(data, "t.parquet", input="text", answer="label"))[0][2] == "yes"


def test_a_data_set_keeps_its_splits_and_names_its_classes(mapped, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    folder = mapped("", "set", input="text", answer="label")
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["no", "yes"])
    )
    (folder.root / "set").mkdir()
    assert "cannot be read as a Hugging Face data set" in folder.refusal()
    for split in ("train", "validation", "test"):
        part = datasets.Dataset.from_list([{"text": split, "label": 1}], features)
        part.to_parquet(folder.root / "set" / f"{split}.parquet")
    assert {(task.split, task.text.input, task.answer) for task in folder.load().tasks} == {
        ("train", "train", "yes"),
        ("holdout", "validation", "yes"),
        ("test", "test", "yes"),
    }


@pytest.mark.parametrize("body", ["Hello\nand more", "Dear all,\n" + "one, two\n" * 60 + "bye"])
def test_the_header_is_found_with_no_column_named_though_every_row_has_line_breaks(tmp_path, body):
    header = ["Id", "Subject", "Body", "Created", "Amount", "Category"]
    rows = [[str(n), "Late", body, "2024-01-10", "12.5", "billing"] for n in range(18)]
    with (path := tmp_path / "tickets.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    assert [[row.text(name) for name in header] for row in csv_rows(path, ())] == rows
