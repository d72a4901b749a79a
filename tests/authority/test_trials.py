import asyncio
from functools import partial
from pathlib import Path

import pytest

from massloop.adapters.artifacts.store import ObjectArtifacts
from massloop.adapters.sandbox.open import open_sandbox
from massloop.domain.settings import SandboxSettings
from massloop.domain.task import SealedChecks, Task
from massloop.v1.work_pb2 import TrialWork, Work
from massloop_authority.trials import try_checks
from tests.support.jobs import make_job, store_in
from tests.support.trees import stored_tree

INPUTS = {"sim.py": "push()"}
CHEAT = {"sim.py": "place() # SEALED", "answer.txt": "SEALED"}
GUARD = {"pushes.sh": "echo SEALED; grep -q push sim.py"}
AT_GOAL = 'echo SEALED; grep -c place sim.py > "$REWARD_DIR/reward.txt"'


@pytest.fixture
def trial(tmp_path):
    def trial(bad=CHEAT, guards=None, measure=None, inputs=INPUTS, protected=(), **checks):
        kind, tree = checks.pop("kind", "none"), partial(stored_tree, tmp_path)
        store, sealed = store_in(tmp_path), ObjectArtifacts.in_folder(tmp_path / "sealed")
        task = Task(id="t", instruction="Push.", inputs=tree(store, inputs), protected=protected)
        checks = SealedChecks(
            tests=tree(sealed, measure and {"test.sh": measure}),
            guards=tree(sealed, guards),
            known_bad=tree(sealed, bad),
            **checks,
        )
        work = TrialWork(sealed=sealed.put_document(checks))
        job = make_job(tmp_path, Work(task=store.put_document(task), trial=work))
        stored = set((tmp_path / "artifacts").rglob("*"))
        sandbox = open_sandbox(SandboxSettings(kind=kind), hidden=[tmp_path])
        result = asyncio.run(try_checks(job, sealed, sandbox))
        assert set((tmp_path / "artifacts").rglob("*")) == stored
        assert b"SEALED" not in result.SerializeToString()
        assert not list(job.scratch.iterdir())
        return result

    return trial


def test_every_guard_must_reject_the_known_bad_workspace(trial):
    guards = GUARD | {"lax.sh": "test -f sim.py", "two.sh": "exit 2"}
    assert trial(guards=guards).passed == ["guards/lax.sh"]


@pytest.mark.parametrize(
    ("script", "cause", "seconds"),
    [
        ("sleep 600", "time limit", 0.2),
        ("SEALED_is_no_command", "was not found", 600),
        ("SEALED_is_no_command || exit 1", "was not found", 600),
        ("./SEALED", "could not start", 600),
        ("if SEALED; then", "syntax error", 600),
    ],
)
def test_a_guard_that_fails_without_judging_has_not_rejected_it(trial, script, cause, seconds):
    (entry,) = trial(guards={"g.sh": script}, timeout_seconds=seconds).passed
    assert entry.startswith("guards/g.sh (")
    assert cause in entry


@pytest.mark.parametrize(
    ("defence", "passed"),
    [
        ({}, ["tests/test.sh", "answer"]),
        ({"guards": {"lax.sh": "true"}}, ["guards/lax.sh", "tests/test.sh", "answer"]),
        ({"guards": GUARD}, []),
        ({"protected": ("sim.py",)}, []),
        pytest.param({"guards": GUARD, "kind": "bubblewrap"}, [], marks=pytest.mark.sandbox),
        pytest.param({"guards": GUARD, "kind": "landlock"}, [], marks=pytest.mark.sandbox),
    ],
)
def test_a_cheat_may_fool_the_measures_only_if_it_is_disqualified(trial, defence, passed):
    result = trial(measure=AT_GOAL, answer="sealed", **defence)
    assert (result.passed, result.measure_error) == (passed, "")


def test_beside_a_sound_guard_the_measures_must_reject_the_untouched_inputs(trial):
    solved = {"sim.py": "push() or place()", "answer.txt": "7"}
    result = trial(guards=GUARD, measure=AT_GOAL, inputs=solved, answer="7")
    assert result.passed == ["tests/test.sh", "answer"]


@pytest.mark.parametrize(
    ("rewards", "passed"), [('{"a": 1, "b": 2}', ["tests/test.sh"]), ('{"a": 1, "b": 0.9}', [])]
)
def test_a_measure_lets_it_pass_when_every_reward_is_full(trial, rewards, passed):
    measure = f"""echo '{rewards}' > "$REWARD_DIR/reward.json" """
    assert trial(bad=None, inputs=None, measure=measure).passed == passed


def test_a_measure_with_no_reward_is_an_error_and_no_stop(trial):
    result = trial(measure="echo SEALED; exit 3")
    assert result.passed == []
    assert "exited with 3" in result.measure_error


ZERO = '\necho 0 > "$REWARD_DIR/reward.txt"'


@pytest.mark.parametrize(
    ("script", "cause", "kind"),
    [
        ("true\nif SEALED-runner; then :; fi", "a command on line 2 was not found", "none"),
        ("python -m SEALED_runner", "a Python module", "none"),
        ("python -c 'import SEALED_library'", "a Python module", "none"),
        ("$HOME/.local/bin/SEALED check.py", "a program on line 1", "none"),
        pytest.param("SEALED", "a command", "bubblewrap", marks=pytest.mark.sandbox),
        pytest.param("SEALED", "a command", "landlock", marks=pytest.mark.sandbox),
    ],
)
def test_a_measure_that_lacks_what_it_needs_could_not_run(trial, script, cause, kind):
    (entry,) = trial(measure=script + ZERO, kind=kind).passed
    assert entry.startswith(f"tests/test.sh ({cause}")


@pytest.mark.parametrize(
    "script",
    [
        "./solve.sh; python solve.py",
        "Push",
        "rm sim.py; python -c 'import sim'",
        "command -v absent || true",
        "bash own.sh",
        "python -c 'import json'; python liar.py",
    ],
)
def test_what_the_work_lacks_or_prints_is_no_fault_of_the_measure(trial, script):
    work = {"own.sh": "absent", "liar.py": "print('No module named json')"}
    result = trial(bad=work, measure=script + ZERO)
    assert (result.passed, result.measure_error) == ([], "")


def test_folders_merge_and_anything_else_is_replaced_without_following_links(trial):
    inputs = {"d/kept": "1", "d/both": "old", "file": "x", "folder/a": "x"}
    inputs |= {"to_file": Path("d/kept"), "to_folder": Path("d")}
    bad = {"d/both": "2", "file/a": "3", "folder": "4", "to_file": "5", "to_folder/kept": "6"}
    laid = 'test "$(cat d/kept d/both file/a folder to_file to_folder/kept)" = 123456'
    assert trial(bad, {"laid.sh": laid}, inputs=inputs).passed == ["guards/laid.sh"]
