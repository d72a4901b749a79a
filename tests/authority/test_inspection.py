import asyncio
import json
from functools import partial
from pathlib import Path

import pytest

from massloop.adapters.artifacts.store import ObjectArtifacts
from massloop.adapters.sandbox.open import open_sandbox
from massloop.domain.records import Grade
from massloop.domain.settings import SandboxSettings
from massloop.domain.task import SealedChecks, Task, TextInput
from massloop.errors import FatalError
from massloop.v1.work_pb2 import InspectionWork, Work
from massloop_authority.inspection import MAX_FAILURES, inspect_episode
from tests.support.jobs import make_job, store_in
from tests.support.trees import stored_tree

INPUTS = {"sim.py": "push()", "data/a.csv": "1", "data/deep/b.csv": "2", "database": "x"}


@pytest.fixture
def inspect(tmp_path):
    tree = partial(stored_tree, tmp_path)

    def inspect(
        files, protected=(), tests=None, guards=None, kind=None, text=None, graded=False, **checks
    ):
        """`files` are laid over the inputs. With no `kind` there is no sandbox to use."""
        store, sealed = store_in(tmp_path), ObjectArtifacts.in_folder(tmp_path / "sealed")
        task = Task(
            id="t", instruction="Do it.", inputs=tree(store, INPUTS), protected=protected, text=text
        )
        checks = SealedChecks(tests=tree(sealed, tests), guards=tree(sealed, guards), **checks)
        work = InspectionWork(
            sealed=sealed.put_document(checks), workspace=tree(store, INPUTS | files), graded=graded
        )
        job = make_job(tmp_path, Work(task=store.put_document(task), inspection=work))
        sandbox = kind and open_sandbox(SandboxSettings(kind=kind), hidden=[tmp_path])
        result = asyncio.run(inspect_episode(job, sealed, sandbox))
        assert not list(job.scratch.iterdir())
        return result

    return inspect


@pytest.mark.parametrize(
    ("files", "changed"),
    [
        ({"out.txt": "new", "database": "only a like name"}, []),
        ({"sim.py": "place()"}, ["sim.py"]),
        ({"sim.py": None}, ["sim.py"]),
        ({"sim.py": Path("copy.py"), "copy.py": "push()"}, ["sim.py"]),
        ({"data/deep/b.csv": "3"}, ["data"]),
        ({"data/added.csv": "3", "sim.py": ""}, ["sim.py", "data"]),
    ],
)
def test_a_change_to_a_protected_input_disqualifies(inspect, files, changed):
    result = inspect(files, protected=("sim.py", "data"))
    assert result.disqualified == bool(changed)
    assert result.failed_guards == [f"protected:{path}" for path in changed]


def test_the_event_names_a_bounded_number_of_failures(inspect):
    names = tuple(f"f{i}" for i in range(MAX_FAILURES + 5))
    assert len(inspect(dict.fromkeys(names, ""), protected=names).failed_guards) == MAX_FAILURES


@pytest.mark.parametrize(
    ("content", "correct"),
    [(" new YORK\r\n", 1), ("New York City", 0), ("", 0), (None, 0), (Path("other"), 0)],
)
def test_an_answer_is_compared_but_for_case_and_surrounding_space(inspect, content, correct):
    result = inspect({"answer.txt": content, "other": "New York"}, answer="New York\n")
    assert dict(result.measures) == {"correct": correct}
    assert not result.disqualified


def test_an_answer_is_compared_by_the_checks_match_and_the_tasks_choices(inspect):
    def correct(reply, **task):
        return inspect({"answer.txt": reply}, **task).measures["correct"]

    assert correct("It is $1,000.", answer="1000") == 1
    assert correct("It is $1,000.", answer="1000", match="exact") == 0
    assert correct("It is a bug.", answer="bug") == 0
    assert correct("It is a bug.", answer="bug", text=TextInput(choices=("bug", "login"))) == 1


@pytest.mark.sandbox
@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"])
def test_each_script_gets_a_fresh_copy_and_any_failed_guard_disqualifies(inspect, kind):
    guards = {
        "a_destroys.sh": "rm sim.py",
        "b_sees_it.sh": 'grep -qFf "$TESTS_DIR/wanted.txt" sim.py',
        "c fails; $(true).sh": "echo SEALED; exit 3",
        "lib/not_a_guard.sh": "exit 1",
        "wanted.txt": "push",
    }
    tests = {"test.sh": 'wc -c < sim.py > "$REWARD_DIR/reward.txt"'}
    result = inspect({}, guards=guards, tests=tests, kind=kind)
    assert (result.disqualified, result.failed_guards) == (True, ["c fails; $(true)"])
    assert dict(result.measures) == {"reward": 6}
    assert b"SEALED" not in result.SerializeToString()


@pytest.mark.sandbox
@pytest.mark.parametrize(("greeting", "reward"), [("Hello", 1), ("Goodbye", 0)])
def test_a_harbor_task_runs_as_it_is_under_bubblewrap(inspect, greeting, reward):
    tests = {
        "test.sh": "#!/bin/bash\n"
        "python /tests/check.py\n"
        "status=$?\n"
        "[[ $status == 0 ]] && r=1 || r=0\n"
        "echo $r > /logs/verifier/reward.txt\n"
        "exit $status\n",
        "check.py": "assert open('/app/hello.txt').read() == 'Hello'",
    }
    guards = {"kept.sh": "test -f /app/sim.py"}
    result = inspect({"hello.txt": greeting}, tests=tests, guards=guards, kind="bubblewrap")
    assert dict(result.measures) == {"reward": reward}
    assert (result.disqualified, result.measure_error) == (False, "")


def measured(inspect, script, **checks):
    tests = {"test.sh": f'echo SEALED; cd "$REWARD_DIR"; {script}'}
    return inspect({}, tests=tests, kind="none", **checks)


def test_reward_json_comes_before_reward_txt_and_joins_the_answer(inspect):
    script = """echo '{"f1": 0.5, "ran": true}' > reward.json; echo 9 > reward.txt"""
    result = measured(inspect, script, answer="x")
    assert dict(result.measures) == {"f1": 0.5, "ran": 1, "correct": 0}


def test_a_measure_cannot_replace_the_answers_verdict(inspect):
    result = measured(inspect, """echo '{"correct": 1}' > reward.json""", answer="x")
    assert dict(result.measures) == {"correct": 0}
    assert "both give `correct`" in result.measure_error


def in_json(rewards):
    return f"echo '{json.dumps(rewards)}' > reward.json"


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("exit 7", "exited with 7: it wrote neither"),
        ("echo nan > reward.txt", "not a finite number"),
        ("echo SEALED > reward.txt", "malformed"),
        ("echo 1 > real; ln -s real reward.txt", "a link"),
        ("mkfifo reward.json", "not a plain file"),
        ("printf '%70000s' 1 > reward.txt", "over 65,536 bytes"),
        (in_json({"a": 1, "SEALED": float("inf")}), "not a finite number"),
        (in_json({"a": "SEALED"}), "not a finite number"),
        (in_json({"a": 10**400}), "malformed"),
        (in_json({"SEALED" * 20: 1}), "a name"),
        (in_json({f"m{i}": 1 for i in range(101)}), "1 to 100 names"),
        (in_json({}), "1 to 100 names"),
    ],
    ids=lambda text: text[:30],
)
def test_an_unusable_reward_is_an_error_that_quotes_nothing_sealed(inspect, script, cause):
    result = measured(inspect, script)
    assert cause in result.measure_error
    assert not result.measures
    assert b"SEALED" not in result.SerializeToString()


def test_scripts_that_run_out_of_time_fail(inspect):
    script = 'echo 1 > "$REWARD_DIR/reward.txt"; sleep 600'
    files = {"test.sh": script}
    result = inspect({}, tests=files, guards=files, kind="none", timeout_seconds=0.2)
    assert (result.failed_guards, dict(result.measures)) == (["test"], {})
    assert "time limit" in result.measure_error


def test_a_script_that_lacks_its_runner_neither_scores_nor_disqualifies(inspect):
    script = 'absent-runner; echo 0 > "$REWARD_DIR/reward.txt"; exit 1'
    result = inspect({}, tests={"test.sh": script}, kind="none")
    assert not result.measures
    assert result.measure_error.startswith("tests/test.sh could not run: a command on line 1")
    with pytest.raises(FatalError, match=r"guards/g\.sh could not run"):
        inspect({}, guards={"g.sh": script}, kind="none")


@pytest.mark.parametrize(("graded", "given"), [(True, "Rome"), (True, "Oslo"), (False, "Rome")])
def test_only_a_graded_mistake_leaves_the_sealed_store(inspect, tmp_path, graded, given):
    result = inspect({"answer.txt": given}, answer="Oslo", graded=graded)
    assert bool(result.grade) is (graded and given == "Rome")
    if result.grade:
        grade = store_in(tmp_path).get_document(result.grade, Grade)
        assert (grade.answer, grade.expected, grade.score) == ("Rome", "Oslo", 0)


@pytest.mark.sandbox
def test_a_grade_has_what_the_tests_print_and_nothing_of_the_guards(inspect, tmp_path):
    tests = {"test.sh": "echo FAILED add; echo 0 > /logs/verifier/reward.txt"}
    result = inspect({}, tests=tests, guards={"g.sh": "echo GUARD"}, kind="auto", graded=True)
    assert store_in(tmp_path).get_document(result.grade, Grade).remarks == ("FAILED add",)
