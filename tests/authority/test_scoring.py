"""A user's score function, from its files to a measure."""

import asyncio
import textwrap

import psutil
import pytest

from massloop.adapters.artifacts.store import ObjectArtifacts
from massloop.client.score import seal_score
from massloop.domain.task import SealedChecks, Task, TextInput
from massloop.errors import FatalError
from massloop.project.sources import ScoreSource
from massloop.v1.work_pb2 import InspectionWork, Work
from massloop_authority import score_pool
from massloop_authority.score_pool import ScorePool
from massloop_authority.scoring import Scoring
from tests.support.jobs import make_job, store_in

EVALUATES = "def f(answer):\n    return eval(answer)\n"


@pytest.fixture
def using(tmp_path):
    def using(source, use, kind="none", seconds=60, choices=(), name="metrics", **checks):
        """Gives `await use(scoring)`, and checks that nothing is left of it."""
        sealed, scratch = ObjectArtifacts.in_folder(tmp_path / "sealed"), tmp_path / "scratch"
        scratch.mkdir(exist_ok=True)
        files = {f"{name}.py": textwrap.dedent(source).encode(), "words.txt": b"fox"}
        task = Task(id="t", instruction="Do it.", text=TextInput(input="Red fox", choices=choices))
        asked = InspectionWork(
            sealed=sealed.put_document(SealedChecks(**{"scored": True, "answer": "fox", **checks})),
            score=seal_score(ScoreSource(f"{name}:f", files, wants_row=False), sealed),
            episode="g0/t/test",
        )
        score = {"python": f"{name}:f", "timeout_seconds": seconds}
        work = Work(task=store_in(tmp_path).put_document(task), inspection=asked)
        job = make_job(tmp_path, work, settings={"sandbox": {"kind": kind}, "score": score})

        async def main():
            pool = ScorePool(sealed, scratch, (tmp_path,))
            try:
                return await use(
                    await Scoring.of(job, sealed, pool, asked.score, work.task, asked.sealed)
                )
            finally:
                await pool.close()

        before = set(psutil.Process().children())
        try:
            return asyncio.run(main())
        finally:
            assert not list(scratch.iterdir())
            assert set(psutil.Process().children()) <= before

    return using


def on(*answers):
    """Scores them in turn. A failure is given as its message."""

    async def use(scoring):
        found = []
        for answer in answers:
            try:
                outcome = await scoring.score(answer)
                found.append((outcome.score, outcome.feedback))
            except FatalError as error:
                found.append(str(error))
        return found

    return use


def test_each_form_of_a_result_is_read(using):
    forms = {
        "True": (1, ""),
        "0": (0, ""),
        "__import__('fractions').Fraction(1, 4)": (0.25, ""),
        "1 + 1e-9": (1, ""),
        "1 - 1e-9": (1, ""),
        "0.5, 'too long'": (0.5, "too long"),
        "{'score': False, 'feedback': '\\ud800 no'}": (0, "? no"),
        "__import__('types').SimpleNamespace(score=0.5, feedback=None)": (0.5, ""),
        "print('x' * 2_000_000) or len(open('words.txt').read()) / 4": (0.75, ""),
        f"len('{'é' * 200_000}') == 200_000": (1, ""),
        None: (0, ""),
    }
    assert using(EVALUATES, on(*forms)) == list(forms.values())


def test_what_is_no_score_is_an_error_and_the_next_call_is_sound(using):
    faults = {
        "None": "it returned None; return a number from 0 to 1",
        "'1'": "it returned '1';",
        "float('nan')": "it returned nan;",
        "10 ** 400": "it returned 1000",
        "1, 0": "it returned (1, 0);",
        "{'f1': 1}": "it returned {'f1': 1};",
        "87.5": "it returned 87.5; scale it",
        "-0.1": "it returned -0.1; scale it",
        "1 / 0": 'File "metrics.py", line 2, in f\n    return eval(answer)',
        "exit(0)": "SystemExit: 0",
        "__import__('os')._exit(0)": "its process ended with status 0",
        "__import__('ctypes').string_at(0)": 'File "metrics.py", line 2, in f',
    }
    *messages, last = using(EVALUATES, on(*faults, "0.5"))
    for message, part in zip(messages, faults.values(), strict=True):
        assert message.startswith("the score function failed: metrics:f, on the answer of g0/t/")
        assert part in message
        assert "massloop-score" not in message
    assert last == (0.5, "")


def test_a_call_that_hangs_is_stopped_with_its_traceback(using):
    hung, after = using(EVALUATES, on("9 ** 9 ** 99", "1"), seconds=0.5)
    assert "did not return in time" in hung
    assert 'File "metrics.py", line 2, in f' in hung
    assert after == (1, "")


@pytest.mark.parametrize(
    "function",
    [
        "def f(prediction, answer): return (prediction, answer) == ('dog', 'fox')",
        "def f(expected, answer, k=3): return (expected, answer, k) == ('fox', 'dog', 3)",
        "async def f(a, input, *, row): return (a, input, row) == ('dog', 'Red fox', {'n': [1]})",
        "def f(a, row): return row['N'] == row.get('N') == [1] and 'N' in row and 'm' not in row",
        "f = lambda *args, **more: args == ('dog', 'fox')",
    ],
)
def test_a_function_gets_what_it_asks_for(using, function):
    assert using(function, on("dog"), name="json", row={"n": [1]}) == [(1, "")]


def test_a_parameter_that_cannot_be_filled_is_named(using):
    assert "it takes `trace`" in using("def f(a, b, trace): return 1", on("dog"))[0]
    assert "it takes `row`" in using("def f(a, row): return 1", on("dog"))[0]


def test_many_rows_share_a_few_processes_which_end_when_idle(using, monkeypatch, tmp_path):
    monkeypatch.setattr(score_pool, "IDLE_SECONDS", 0.5)

    async def use(scoring):
        calls = (scoring.score(f"{n} / 100, str(__import__('os').getpid())") for n in range(100))
        found = await asyncio.gather(*calls)
        async with asyncio.timeout(60):
            while any((tmp_path / "scratch").iterdir()):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        return found, await scoring.score("1")

    found, later = using(EVALUATES, use)
    assert [each.score for each in found] == [n / 100 for n in range(100)]
    assert len({each.feedback for each in found}) <= score_pool.MAX_PROCESSES
    assert later.score == 1


def test_the_reply_to_a_cancelled_call_is_not_given_to_the_next(using):
    async def use(scoring):
        await scoring.score("1")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(scoring.score("__import__('time').sleep(1) or 0.1"), 0.3)
        return (await scoring.score("0.9")).score

    assert using(EVALUATES, use) == 0.9


@pytest.mark.sandbox
@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"])
def test_it_sees_neither_the_keys_nor_the_environment(using, tmp_path, monkeypatch, kind):
    (tmp_path / "authority.key").write_text("1")
    monkeypatch.setenv("PLANTED_KEY", "1")
    reads = f"int(open('{tmp_path}/authority.key').read())"
    asks = "'PLANTED_KEY' in __import__('os').environ"
    assert using(EVALUATES, on(reads)) == [(1, "")]
    read, asked = using(EVALUATES, on(reads, asks), kind)
    assert "FileNotFoundError" in read or "PermissionError" in read
    assert asked == (0, "")


def test_a_trial_says_how_right_and_wrong_replies_score(using):
    (note,) = using("def f(a, b): return a == b", Scoring.trial)
    assert note.endswith("1 to the expected answer, 0 to a wrong reply, 0 to an empty reply")
    assert "check that" in using("def f(a, b): return a != b", Scoring.trial)[0]


def test_a_trial_only_warns_of_replies_that_the_function_cannot_parse(using):
    source = "def f(a, b): return int(a) == int(b)"
    _, warning = using(source, Scoring.trial, answer="1", choices=("1", "2"))
    assert "raises on an empty reply" in warning
    with pytest.raises(FatalError, match=r"on the expected answer, as a trial(?s:.*)ValueError"):
        using(source, Scoring.trial)
    with pytest.raises(FatalError, match="No module named 'absent'"):
        using("import absent", Scoring.trial, answer=None)
