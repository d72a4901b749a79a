import json

import pytest

from massloop.domain.records import Example, Examples, Grade
from massloop.domain.task import Task
from massloop.v1 import work_pb2 as work
from massloop_optimizer import exemplars
from tests.support.jobs import store_in
from tests.support.proposals import REWORD, SOLO, agent, editing, proposed, team

ROW = Task(id="r0", instruction="Sort it.", text={"input": "Card lost", "choices": ("a", "b", "c")})
ROWS = [Example(task_id=f"r{n}", input=f"Row {n}", answer="abc"[n % 3]) for n in range(30)]
SHOWN = [{"prompt": "Row", "reply": "a"}]
REVIEWED = team("writer", "critic", hops=[{"from": "writer", "to": "critic"}])


def varied(folder, kind, parent=None, answer="", others=(), rows=ROWS, **fields):
    store = store_in(folder)
    variation = work.Variation(
        kind=work.VariationKind.Value(f"VARIATION_KIND_{kind}"),
        examples=store.put_document(Examples(rows=rows)),
        others=map(store.put_document, others),
        **fields,
    )
    return proposed(folder, answer, parent or team("a"), task=ROW, work={"variation": variation})


def test_every_label_that_fits_becomes_an_exemplar_that_its_own_row_is_not_shown(tmp_path):
    long = Example(task_id="long", input="x" * 5_000, answer="a")
    made = varied(tmp_path, "NEAREST_EXEMPLARS", count=4, rows=[*ROWS, long])
    (only,) = made.workflow.agents
    shown = {(each.not_for, each.prompt, each.reply) for each in only.exemplars}
    assert shown == {(row.task_id, row.input, row.answer) for row in ROWS}
    assert (only.nearest, made.requests) == (4, [])


def test_a_pool_that_is_too_large_keeps_some_of_every_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(exemplars, "MAX_POOL", 3)
    rows = sorted(ROWS, key=lambda row: row.answer)
    (only,) = varied(tmp_path, "NEAREST_EXEMPLARS", count=2, rows=rows).workflow.agents
    assert [each.reply for each in only.exemplars] == ["a", "b", "c"]


def test_fixed_exemplars_have_the_users_labels_and_no_answer_twice(tmp_path):
    (only,) = varied(tmp_path, "LABELLED_EXEMPLARS", count=3).workflow.agents
    labels = {row.input: row.answer for row in ROWS}
    assert sorted(each.reply for each in only.exemplars) == ["a", "b", "c"]
    assert all(labels[each.prompt] == each.reply for each in only.exemplars)


@pytest.mark.parametrize(("turn", "changed"), [(0, "critic"), (1, "writer")])
def test_a_new_instruction_is_written_from_the_mistakes_and_keeps_the_team(tmp_path, turn, changed):
    store = store_in(tmp_path)
    task = store.put_document(ROW)
    grade = Grade(task=task, score=0, answer="SAID", expected="WANTED", remarks=("REMARK",))
    parent = team("writer", agent("critic", role="Critic"), hops=REVIEWED.model_dump()["hops"])
    failures = [work.Miss(task=task, grade=store.put_document(grade))]
    rival = team(agent("a", instruction="RIVAL"))
    answer = json.dumps({"instruction": "Lost cards are b."})
    made = varied(tmp_path, "REWORD", parent, answer, [rival], failures=failures, turn=turn)
    assert all(word in made.prompt for word in ("Card lost", "SAID", "WANTED", "REMARK", "RIVAL"))
    assert [one.id for one in made.workflow.agents if one.instruction != "Work."] == [changed]
    assert made.workflow.hops == parent.hops


def test_one_workflows_instruction_goes_with_anothers_exemplars(tmp_path):
    worded, shown = (
        team(agent("a", instruction="New.")),
        team(agent("a", exemplars=SHOWN, nearest=1)),
    )
    both = team(agent("a", instruction="New.", exemplars=SHOWN, nearest=1))
    assert varied(tmp_path, "TAKE_INSTRUCTION", shown, others=[worded]).workflow == both
    assert varied(tmp_path, "TAKE_EXEMPLARS", worded, others=[shown]).workflow == both


def test_a_race_goes_on_when_a_losers_workflow_has_been_erased(tmp_path):
    def made(kind):
        variation = work.Variation(kind=kind, others=["sha256:" + "0" * 64])
        answer = json.dumps({"instruction": "New."})
        return proposed(tmp_path, answer, team("a"), task=ROW, work={"variation": variation})

    assert made(work.VARIATION_KIND_REWORD).workflow.agents[0].instruction == "New."
    assert "erased" in made(work.VARIATION_KIND_TAKE_EXEMPLARS).problem


def test_a_vote_has_each_workflows_own_prompts(tmp_path):
    others = [team(agent("a", instruction="Two.")), team(agent("a", exemplars=SHOWN))]
    *voters, counter = varied(tmp_path, "VOTE", others=others).workflow.agents
    prompts = [(one.instruction, len(one.exemplars)) for one in voters]
    assert prompts == [("Work.", 0), ("Two.", 0), ("Work.", 1)]
    assert (counter.picks, counter.sees) == (True, tuple(one.id for one in voters))


@pytest.mark.parametrize(("written", "taken"), [("Copy the city.", True), ("Write OSLO.", False)])
def test_one_tasks_optimizer_is_told_the_answer_but_may_not_pass_it_on(tmp_path, written, taken):
    store = store_in(tmp_path)
    grade = Grade(task=store.put_document(ROW), score=0, answer="Bergen", expected="Oslo")
    trial = work.Feedback(
        result=work.TRIAL_RESULT_FIRST,
        workflow=store.put_document(SOLO),
        grade=store.put_document(grade),
    )
    made = proposed(tmp_path, editing(REWORD | {"instruction": written}), history=[trial])
    assert 'Expected: "Oslo"' in made.prompt
    assert (made.workflow is not None, "answer away" in made.problem) == (taken, not taken)
