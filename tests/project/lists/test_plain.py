import pytest

from massloop.domain.task import MAX_TASKS

CSV = 'id,instruction,split,answer\n007,"Say ""é""\nand stop",,1.10\n1.0,B,test,\n'
JSONL = (
    '{"id": "007", "instruction": "Say \\"é\\"\\nand stop", "answer": 1.10}\n'
    '{"id": 1.0, "instruction": "B", "split": "test", "answer": null}\n'
)
EXPECTED = [("007", 'Say "é"\nand stop', "train", "1.10"), ("1.0", "B", "test", None)]


def rows(empty, name, text):
    tasks = empty.write({name: text}).load(f"tasks={name}").tasks
    return [(task.id, task.instruction, task.split, task.answer) for task in tasks]


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        "sep=;\n" + CSV.replace(",", ";"),
        CSV.replace(",", "\t"),
        CSV.replace(",", "|"),
        CSV.replace(",", ", "),
        CSV.replace("id,instruction", "ID , Instruction").replace("test", "Test"),
        'Our tasks, 5" wide\n,,,\n\n' + CSV + ",,,\n\n",
        CSV.replace("\n1.0", "\nid,instruction,split,answer\n1.0"),
        ',answer,notes,instruction,id,split\n0,1.10,x,"Say ""é""\nand stop",007\n1,,,B,1.0,test',
    ],
)
def test_csv_reads_the_same_however_it_was_saved(empty, text):
    assert rows(empty, "t.csv", text) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        JSONL,
        "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
        JSONL.replace('"id"', '"notes": {"a": [1]}, "ID"').replace("null", "NaN"),
    ],
)
def test_json_lines_read_the_same_however_they_were_saved(empty, text):
    assert rows(empty, "t.jsonl", text) == EXPECTED


def test_falsy_answers_and_unicode_line_separators_survive(empty):
    text = '{"id": 0, "instruction": "a\u2028b", "answer": 0}\n'
    text += '{"id": 1, "instruction": "c", "answer": false}'
    assert rows(empty, "t.jsonl", text) == [
        ("0", "a\u2028b", "train", "0"),
        ("1", "c", "train", "false"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", CSV + "007,C", "t.csv:5: the id 007 is also at t.csv:2"),
        ("t.csv", CSV + "c", "t.csv:5: the instruction is empty"),
        ("t.csv", CSV + "c,C,dev", "t.csv:5: split must be train, holdout or test"),
        ("t.csv", CSV + 'c,"open\nd,D', "t.csv:5: not valid CSV"),
        ("t.csv", "id,instruction\na,Stop, look", "t.csv:2: the row has 3 cells under 2"),
        ("t.csv", "id,instruction,answer\na,Stop, look,", "t.csv:2: the row has 4 cells under 3"),
        ("t.csv", "id,instruction,anwser\na,b,c", "t.csv:1: 'anwser' would be ignored"),
        ("t.csv", "id,instruction,ID\na,b,c", "t.csv:1: id is there twice"),
        ("t.csv", "id,prompt\na,b", "no column 'instruction'. The columns are 'id', 'prompt'"),
        ("t.csv", "id,instruction\n", "t.csv has no tasks"),
        ("t.csv", CSV.encode("cp1252"), "t.csv:2: the file is not UTF-8"),
        ("t.jsonl", JSONL + '{"id": "c", ', "t.jsonl:3: not valid JSON"),
        ("t.jsonl", '[{"id": "a"}]', "t.jsonl:1: each line must be one whole object"),
        ("t.jsonl", '{"id": "a", "id": "b"}', "t.jsonl:1: the key 'id' is repeated"),
        ("t.jsonl", '{"id": "a", "instruction": "b", "answer": [1]}', "answer must be text"),
        ("t.jsonl", '{"id": "a", "instruction": "\\ud83d"}', "half of a surrogate pair"),
        pytest.param("t.jsonl", '{"a": ' + "[" * 100_000, "nests over 64", id="deep"),
        ("t.xlsx", "", "cannot be read as a spreadsheet"),
        ("t.pdf", "", "t.pdf is not a list"),
    ],
)
def test_a_mistake_gets_its_line_and_cause(empty, name, text, message):
    assert message in empty.write({name: text}).refusal(f"tasks={name}")


def test_a_list_may_reach_the_limit_of_tasks_and_not_pass_it(empty):
    text = "id,instruction\n" + "".join(f"{n},x\n" for n in range(MAX_TASKS))
    assert len(rows(empty, "t.csv", text)) == MAX_TASKS
    assert "over 2,000 tasks" in empty.write({"t.csv": text + "more,x"}).refusal("tasks=t.csv")


@pytest.mark.parametrize("column", ["input", "Input", "inputs", "context"])
def test_what_an_instruction_is_about_reaches_the_model(empty, column):
    text = f"instruction,{column},output\nTranslate.,The ferry leaves.,Le bac part.\nSay hi.,,Hi"
    project = empty.write({"t.csv": text}).load("tasks=t.csv")
    assert [task.instruction for task in project.tasks] == [
        "Translate.\n\nThe ferry leaves.",
        "Say hi.",
    ]
    assert project.listing.unused_columns == ("output",)


def test_any_id_will_do_or_none(empty):
    text = "id,instruction\n#10,a\n10,b\n,c\n../c,d\n工单,e\nZoë 1,f"
    tasks = empty.write({"t.csv": text}).load("tasks=t.csv").tasks
    assert {task.instruction: (task.id, task.row_id) for task in tasks} == {
        "a": ("10-2", "#10"),
        "b": ("10", None),
        "c": ("row-3", None),
        "d": ("c", "../c"),
        "e": ("row-5", "工单"),
        "f": ("Zoe-1", "Zoë 1"),
    }
