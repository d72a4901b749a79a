"""What the optimizer makes of its feedback."""

import pytest

from massloop.domain.task import Task
from massloop.governance.classifier import classify
from massloop.v1.work_pb2 import Feedback
from massloop_optimizer.priorities import KINDS
from tests.support.jobs import store_in
from tests.support.proposals import (
    REWORD,
    SOLO,
    agent,
    editing,
    lost_trial,
    proposed,
    team,
    writing,
)
from tests.support.scripted_episode import finish, lines, play, write

CHECKS = [
    {"name": "one_word", "file": "answer.txt", "pattern": r"^\w+$"},
    {"name": "not_invented", "file": "answer.txt", "quotes_task": True},
]
TASK = Task(id="t", instruction="Lima is the city.", contract={"checks": CHECKS})
WRITER = team(agent("a", contract={"files": ["answer.txt"]}))
SMALL = {"max_tokens": 120}


def first_trial(folder, answer):
    script = lines(a=[write("answer.txt", answer), finish()])
    rollout = play(folder, script, WRITER, task={"contract": TASK.contract})
    return Feedback(
        result="TRIAL_RESULT_FIRST", workflow=WRITER.digest(), episode=rollout.finished.episode
    )


def kind_offered(result, request=0):
    options = result.options(request)
    return options and next(kind for kind, edits in KINDS.items() if set(options) <= set(edits))


def test_a_small_model_is_led_to_gate_the_very_check_that_failed(tmp_path):
    answer = editing({"edit": "tighten_contract", "task_check": "a/not_invented"})
    history = [first_trial(tmp_path, "Rio")]
    result = proposed(tmp_path, answer, WRITER, history=history, task=TASK, search=SMALL)
    assert list(result.options()) == ["tighten_contract"]
    assert result.options()["tighten_contract"]["task_check"]["enum"] == ["a/not_invented"]
    assert result.workflow.agents[0].contract.checks == TASK.contract.checks[1:]
    assert classify(WRITER, result.workflow, 1, ()).aspects == ["contract_addition"]


@pytest.mark.parametrize("told", ["history", "lessons"])
def test_an_exemplar_is_taken_from_a_good_episode(tmp_path, told):
    name = "a/trial-0" if told == "history" else "a/lesson-1"
    answer = editing({"edit": "add_exemplar", "episode": name})

    def after(written):
        trials = [first_trial(tmp_path, written)]
        given = {"history": trials} if told == "history" else {"work": {"lessons": trials}}
        return proposed(tmp_path, answer, WRITER, task=TASK, **given)

    (exemplar,) = after("Lima").workflow.agents[0].exemplars
    assert exemplar.calls[0].arguments == {"path": "answer.txt", "content": "Lima"}
    assert "not on offer" in after("Rio").problem


@pytest.mark.parametrize(("tokens", "kinds"), [(120, 4), (4_096, 5)])
def test_the_proposals_of_a_round_differ_in_kind(tmp_path, tokens, kinds):
    options = {"search": {"max_tokens": tokens, "width": kinds}, "task": TASK}
    history = [first_trial(tmp_path, "Lima")]
    found = [
        proposed(tmp_path, "", WRITER, history=history, work={"iteration": 1 + place}, **options)
        for place in range(kinds)
    ]
    assert len({kind_offered(result) for result in found}) == kinds


def test_a_kind_that_has_lost_gives_way(tmp_path):
    store = store_in(tmp_path)
    history = [Feedback(result="TRIAL_RESULT_FIRST", workflow=store.put_document(SOLO))]
    edits = {
        "wording": REWORD,
        "contract": {"edit": "require_file", "agent": "a", "path": "answer.txt"},
        "team": {"edit": "add_agent", **agent("b")},
    }
    for iteration in (1, 2, 3):
        options = {"history": history, "search": SMALL, "work": {"iteration": iteration}}
        edit = edits.pop(kind_offered(proposed(tmp_path, "", **options)))
        tried = proposed(tmp_path, editing(edit), **options).workflow
        history.append(
            Feedback(iteration=iteration, result="TRIAL_RESULT_LOST", workflow=tried.digest())
        )
    assert edits == {}


def test_a_repeat_is_asked_for_again_in_another_kind(tmp_path):
    answers = iter([REWORD | {"instruction": "Work."}, REWORD])
    result = proposed(tmp_path, lambda _: editing(next(answers)), search=SMALL)
    assert result.workflow.agents[0].instruction == "Copy the city."
    assert "not taken: it is the same as the incumbent" in result.prompt
    assert kind_offered(result, 0) != kind_offered(result, 1)


def test_a_check_under_a_new_name_is_a_repeat(tmp_path):
    again = {"edit": "add_check", "agent": "a", "check": {"name": "new", "file": "answer.txt"}}
    assert "same as the incumbent" in proposed(tmp_path, editing(again), WRITER).problem


def test_a_choice_that_was_tried_is_not_offered_again(tmp_path):
    answer = editing({"edit": "tighten_contract", "task_check": "a/not_invented"})
    history = [first_trial(tmp_path, "Rio Grande")]
    options = {"history": history, "task": TASK, "search": SMALL}
    tried = proposed(tmp_path, answer, WRITER, **options).workflow
    history.append(Feedback(iteration=1, result="TRIAL_RESULT_WON", workflow=tried.digest()))
    options = proposed(tmp_path, "", WRITER, **options).options()
    assert options["tighten_contract"]["task_check"]["enum"] == ["a/one_word"]


def test_a_strong_model_rewrites_the_whole_when_edits_keep_losing(tmp_path):
    voting = team(agent("a", branch="x"), agent("z", sees=["a"], picks=True), hops=["az"])
    history = [lost_trial(store_in(tmp_path), number, team("b")) for number in range(1, 5)]
    answer = writing(agent("a", role="Clerk"), agent("z"), hops=[{"from": "a", "to": "z"}])
    assert proposed(tmp_path, "", voting, history=history[:3]).options()
    result = proposed(tmp_path, answer, voting, history=history)
    assert result.options() is None
    assert (result.workflow.agents[0].branch, result.workflow.agents[1]) == ("x", voting.agents[1])


def test_a_pooled_history_tells_parents_scores_and_second_runs(tmp_path):
    store = store_in(tmp_path)
    a, b, c = (store.put_document(team(agent("a", role=role))) for role in "ABC")
    history = [
        Feedback(iteration=0, result="TRIAL_RESULT_FIRST", workflow=a),
        Feedback(iteration=1, result="TRIAL_RESULT_LOST", workflow=b, parent=a, score=0),
        Feedback(iteration=2, result="TRIAL_RESULT_DUPLICATE", workflow=a, parent=b),
        Feedback(iteration=3, result="TRIAL_RESULT_WON", workflow=c, parent=b, score=1, again=True),
    ]
    prompt = proposed(tmp_path, "", history=history).prompt
    assert prompt.split("surer than one result)\n")[1].split("\n\n")[0].splitlines()[1:] == [
        "Trial 1, from trial 0: lost, score 0.00",
        ' Changed: {"a.role": "B"}',
        "Trial 2, from trial 1: not run, since it repeats an earlier workflow",
        ' Changed: {"a.role": "A"}',
        "Trial 3, a second run, from trial 1: won, score 1.00",
        ' Changed: {"a.role": "C"}',
    ]


def test_lessons_and_recurring_faults_stay_in_view_of_a_long_history(tmp_path):
    store = store_in(tmp_path)
    history = [lost_trial(store, 1, team("b"), "Thin. " * 900)] * 100
    lessons = [lost_trial(store, 7, team("c"), "Late.")] * 50
    result = proposed(
        tmp_path, "", history=history, work={"lessons": lessons}, context=2_048, search=SMALL
    )
    assert len(result.prompt) <= 3 * (2_048 - 120)
    assert '"a/no_leak": 100' in result.prompt
    assert "Late." in result.prompt.split("# Lessons")[1].split("# Faults")[0]
