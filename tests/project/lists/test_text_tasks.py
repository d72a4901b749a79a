import pytest

from massloop.domain.scorers.pattern import Pattern

TICKETS = [
    {"text": f"Ticket {n}", "kind": ("billing", "bug", "login")[n % 3], "agent": "x"}
    for n in range(30)
]


def only(folder):
    (task,) = folder.load().tasks
    return task


def test_a_template_joins_columns_and_no_cell_is_read_as_one(mapped):
    row = {"Ticket ID": "#10000", "Subject": "{body}", "body": "Help", "tags": ["a", "b"], "x": 1}
    folder = mapped([row], instruction="Sort it.", input="{subject} {{!}}\n{body}\n{tags}")
    task = only(folder)
    assert (task.id, task.row_id, task.instruction) == ("10000", "#10000", "Sort it.")
    assert task.text.input == "{body} {!}\nHelp\na\nb"
    assert folder.load().listing.unused_columns == ("x",)


def test_code_keeps_its_indentation(mapped):
    task = only(mapped([{"task_id": "Set/0", "prompt": "\n  def f():\n    ...\n"}], input="prompt"))
    assert (task.id, task.text.input, task.answer) == ("Set-0", "  def f():\n    ...", None)


def test_a_dotted_name_reads_within_a_cell(mapped):
    folder = mapped([{"q": {"text": "Who?"}, "a": ["Ann", "Bo"]}], input="q.text", answer="a.1")
    assert (only(folder).text.input, only(folder).answer) == ("Who?", "Bo")
    assert "a holds 2 answers" in folder.refusal("tasks.answer=a")
    assert "there is no column 'q.txt'" in folder.refusal("tasks.input='{a.0} {q.txt}'")


def test_an_answer_that_is_an_object_stays_json(mapped):
    task = only(mapped('{"q": "x", "a": {"sum": 1.10, "to": "é"}}', input="q", answer="a"))
    assert task.answer == '{"sum": 1.10, "to": "é"}'


def chat(*turns):
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


def test_a_chat_gives_its_system_prompt_its_question_and_its_last_reply(mapped):
    question = [{"type": "text", "text": "Hi"}]
    task = only(mapped([chat(("system", "Be kind."), ("user", question), ("assistant", "Yo"))]))
    assert (task.instruction, task.text.input, task.answer) == ("Be kind.", "Hi", "Yo")


def test_earlier_turns_and_system_prompts_that_differ_stay_in_the_input(mapped):
    turns = [("human", "Hi"), ("gpt", "Yo"), ("human", "Bye"), ("gpt", "Ciao")]
    rows = [
        {"conversations": [{"from": who, "value": text} for who, text in turns]},
        chat(("system", "In French."), ("user", "Hi"), ("assistant", "Salut")),
    ]
    assert [(task.text.input, task.answer) for task in mapped(rows).load().tasks] == [
        ("User: Hi\n\nAssistant: Yo\n\nUser: Bye", "Ciao"),
        ("In French.\n\nHi", "Salut"),
    ]


def test_rows_that_cannot_be_used_are_counted(mapped):
    flawed = [{"text": "x"}, {"text": " ", "kind": "bug"}, {"text": "x" * 100_001, "kind": "bug"}]
    project = mapped([*TICKETS, *flawed], input="text", answer="kind").load()
    assert (len(project.tasks), project.listing.rows) == (30, 33)
    causes = ("an empty answer: 1", "an empty input: 1", "over 100,000 characters: 1")
    for note, cause, line in zip(project.listing.notes, causes, (31, 32, 33), strict=True):
        assert cause in note
        assert note.endswith(f"t.jsonl:{line}")


def choices(mapped, answers, **keys):
    rows = [{"q": f"Row {n}", "a": answer} for n, answer in enumerate(answers)]
    return mapped(rows, input="q", answer="a", **keys).load().tasks[0].text.choices


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        (["Card lost", "Card lost", "card_lost", "bug"] * 5, ("Card lost", "bug")),
        ([0, 1] * 10, ("0", "1")),
        ([n % 30 for n in range(300)], ()),
        ([f"city {n}" for n in range(20)], ()),
        (["yes"] * 20 + [f"city {n}" for n in range(6)], ()),
        (["Two.\n#### 2", "Three.\n#### 3"] * 10, ()),
    ],
)
def test_only_short_answers_that_repeat_are_classes(mapped, answers, expected):
    assert choices(mapped, answers) == expected


def test_match_can_overrule_the_guess_of_classes(mapped):
    assert choices(mapped, [0, 1] * 10, match="number") == ()
    assert len(choices(mapped, [n % 30 for n in range(300)], match="choice")) == 30


def test_a_class_that_only_test_rows_have_is_no_choice(mapped):
    rows = [*TICKETS, {"text": "Odd", "kind": "secret", "split": "test"}]
    project = mapped(rows, input="text", answer="kind").load()
    assert project.tasks[0].text.choices == ("billing", "bug", "login")
    assert "1 of the test rows cannot be answered rightly" in project.listing.notes[0]


def test_nor_is_one_that_only_drawn_test_rows_have(mapped):
    rows = [*TICKETS, {"text": "Odd", "kind": "secret"}]
    folder = mapped(rows, input="text", answer="kind", sample={"test": 27, "holdout": 0})
    tasks = folder.load().tasks
    assert [task.split for task in tasks if task.answer == "secret"] == ["test"]
    assert "secret" not in tasks[0].text.choices


def test_choices_keep_only_their_rows(mapped):
    tasks = mapped(TICKETS, input="text", answer="kind", choices=["Login", "bug"]).load().tasks
    assert sorted(task.answer for task in tasks) == ["Login"] * 10 + ["bug"] * 10
    assert {task.text.choices for task in tasks} == {("Login", "bug")}


def test_a_pattern_reaches_each_task(mapped):
    task = only(mapped([{"q": "x", "a": "1"}], input="q", answer="a", match={"pattern": "<(.)>"}))
    assert task.match == Pattern(pattern="<(.)>")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("tasks.choices=[bug, loggin]", "no row has the answer 'loggin' of choices. Did you mean"),
        ("tasks.input=null", "tasks.input is missing"),
        ("tasks.input={text}", "tasks.input must be text; if it has : [ or {, put quotes"),
        ("tasks.instruction=text", "cannot take the column 'text'"),
        ("tasks.instruction='Sort {text}'", "cannot take the column 'text'"),
        ("tasks.match=number", "is not a number"),
        ("tasks.match=fuzzy", "tasks.match must be 'auto', 'exact', 'number', 'choice' or"),
        ("tasks.match={pattern: '('}", "tasks.match.pattern: not a regular expression"),
        ("tasks.sample.train=1800", "come to 2,100, and a run has at most 2,000"),
        ("tasks.sample=200", "tasks.sample must hold keys, such as train"),
        ("tasks.from={test: t.jsonl}", "tasks.from.train is missing"),
        ("tasks.from={train: t.jsonl, test: t.jsonl}", "no row is left to train on"),
        ("tasks.anwser=kind", "unknown key 'anwser' in tasks. Did you mean answer?"),
        ("answer=kind", "Did you mean tasks.answer?"),
        ("tasks.id=key", "there is no column 'key'"),
        ("sandbox.readable=[.]", "agents could read t.jsonl"),
    ],
)
def test_a_mistake_in_the_mapping_gets_its_cause(mapped, change, message):
    assert message in mapped(TICKETS, input="text", answer="kind").refusal(change)


def test_each_row_may_list_its_own_choices(mapped):
    rows = [
        {"q": "Sky.\r\n\r\n- Blue \r\n  -\xa0red\r\n-5 degrees\r\n\r\nWhat colour?", "a": "blue."}
    ]
    task = only(mapped(rows, input="q", answer="a", choice_marker="-"))
    assert (task.text.choices, task.answer) == (("Blue", "red"), "Blue")
    assert task.text.context_and_question() == ("Sky.\n\n-5 degrees\n\n", "What colour?")
    assert task.text.with_input("- x\n- y\nWhich?").choices == ("x", "y")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (
            {"q": "Which?\n- x", "a": "x"},
            'has 1 choices, and needs 2 to 500, each on a line that starts with "- "',
        ),
        ({"q": "Which?\n- x\n- y", "a": "B"}, "the answer 'B' is none of that row's choices"),
    ],
)
def test_a_row_whose_own_choices_do_not_fit_is_refused(mapped, row, cause):
    assert cause in mapped([row], input="q", answer="a", choice_marker="-").refusal()
