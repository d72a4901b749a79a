import math

import pytest

from massloop.adapters.sandbox.port import Exit
from massloop.errors import FatalError, OutageError
from massloop.v1.results_pb2 import HandoffChecked, RecallIssued
from tests.support.scripted_episode import (
    TASK,
    FakeSandbox,
    agent,
    finish,
    lines,
    play,
    team,
    write,
)

ROWS = {"type": "object", "required": ["rows"], "properties": {"rows": {"type": "integer"}}}
POSITIVE = {"properties": {"rows": {"minimum": 1}}}
SHARPE = {"bounds": [{"field": "sharpe", "at_most": 10}, {"field": "sharpe", "above": -10}]}


def named(**fields):
    return {"checks": [{"name": "mine", **fields}]}


def gate(folder, contract, report="done", file=None, sandbox=None):
    workflow = team(agent("a", contract=contract))
    inputs = None if file is None else {"f": file}
    script = lines(a=[finish(report)])
    rollout = play(folder, script, workflow, sandbox, inputs=inputs, max_retries=0)
    assert rollout.outcome == "completed"
    return rollout.episode.handoffs[0]


REPORTS = {
    "schema": ({"report": ROWS}, "report_schema", [{"rows": 1}, '{"rows": 1}'], [{}, "1", None]),
    "no schema": ({}, "report_schema", ["fine", {"a": 1}], [3, "x" * 8001]),
    "claim": (
        named(claim="a.ok"),
        "mine",
        [{"a": {"ok": True}}, '{"a": {"ok": true}}'],
        [{"a": {"ok": False}}, {"a": {"ok": 1}}, {"a": {"ok": "true"}}, {"a": 1}, "ok"],
    ),
    "predicate": (
        named(report=POSITIVE),
        "mine",
        [{"rows": 2}],
        [{"rows": 0}, {}, "done", {"rows": "many"}, {"rows": None}, {"rows": math.nan}],
    ),
    "degenerate": (
        {},
        "degenerate_values",
        [{"a": [1e308, "information"]}],
        [{"a": [{"b": bad}]} for bad in (math.nan, -math.inf, "NaN", " inf", "-Infinity")],
    ),
    "bound": (
        SHARPE,
        "bound:sharpe",
        [{"sharpe": 10}, {"runs": [{"sharpe": 1.5}]}],
        [
            {"sharpe": 1, "runs": [{"sharpe": 11}]},
            *({"sharpe": bad} for bad in (-10, 10**400, "1", True, None, math.nan)),
            {},
        ],
    ),
}


@pytest.mark.parametrize(("contract", "name", "good", "bad"), REPORTS.values(), ids=REPORTS)
def test_a_check_of_the_report_passes_good_and_fails_bad(tmp_path, contract, name, good, bad):
    for report in good:
        assert gate(tmp_path, contract, report).failed_checks == [], report
    for report in bad:
        assert name in gate(tmp_path, contract, report).failed_checks, report


FILES = {
    "promised": ({"files": ["f"]}, "file:f", ["x", b"\xff"], [None, "", " \n"]),
    "named": (named(file="f"), "mine", ["x"], [None, ""]),
    "pattern": (named(file="f", pattern=r"^\w+$"), "mine", [" one\n"], ["one two", b"\xff"]),
    "quote": (named(file="f", quotes_task=True), "mine", ["Lima\n", "of Peru"], ["Lim", "Oslo"]),
    "schema": (
        named(file="f", schema=ROWS),
        "mine",
        ['{"rows": 1}'],
        ["{}", "{", "[" * 5000, *(f'{{"rows": 1, "a": [{bad}]}}' for bad in ("NaN", "1e999"))],
    ),
    "too large to read": (named(file="f", pattern="x"), "mine", ["x"], ["x" * (9 << 20)]),
}


@pytest.mark.parametrize(("contract", "name", "good", "bad"), FILES.values(), ids=FILES)
def test_a_check_of_a_file_passes_good_and_fails_bad(tmp_path, contract, name, good, bad):
    for content in good:
        assert gate(tmp_path, contract, file=content).failed_checks == []
    for content in bad:
        assert gate(tmp_path, contract, file=content).failed_checks == [name]


@pytest.mark.parametrize(
    ("ended", "detail"),
    [
        (Exit(0, "fine"), ""),
        (Exit(1, "leak\n"), "leak\n[exit 1]"),
        (Exit(127, ""), "[exit 127]"),
        (Exit(137, "", "time"), "[stopped at the time limit]"),
    ],
)
def test_a_command_passes_only_by_exiting_with_zero(tmp_path, ended, detail):
    check = gate(tmp_path, named(run="c"), sandbox=FakeSandbox(lambda _: ended)).checks[0]
    assert (check.passed, check.detail) == (not detail, detail)


def test_a_pattern_that_runs_away_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("massloop.domain.schemas.PATTERN_SECONDS", 0.01)
    check = gate(tmp_path, named(file="f", pattern="^(a|aa)+$"), file="a" * 80 + "b").checks[0]
    assert not check.passed
    assert "TimeoutError" in check.detail


def test_only_a_claim_is_recorded_as_not_verified(tmp_path):
    checks = [{"name": "said", "claim": "ok"}, {"name": "seen", "report": {"required": ["ok"]}}]
    handoff = gate(tmp_path, {"checks": checks}, {"ok": True})
    assert [check.name for check in handoff.checks if not check.verified] == ["said"]


def test_a_users_check_cannot_take_the_name_of_a_built_in_one(tmp_path):
    contract = {"report": ROWS, "checks": [{"name": "report_schema", "claim": "ok"}]}
    assert gate(tmp_path, contract, {"ok": True}).failed_checks == ["gate:report_schema"]


@pytest.mark.parametrize("error", [FatalError("no sandbox"), OutageError("down")])
def test_a_failure_of_ours_is_not_a_failed_check(tmp_path, error):
    def fail(_):
        raise error

    with pytest.raises(type(error)):
        gate(tmp_path, named(run="c"), sandbox=FakeSandbox(fail))


NEEDS_FILE = team(agent("a", contract=named(file="f", hint="Write f.")), "b", hops=["a>b"])


def test_a_recall_opens_a_new_conversation_with_the_seven_fields(tmp_path):
    rollout = play(tmp_path, lines(a=[finish("first")], a1=[write("f"), finish()]), NEEDS_FILE)
    assert rollout.handoffs == [("a", ["mine"]), ("a", []), ("b", [])]
    kinds = [type(event) for event in rollout.job.reported]
    assert kinds == [RecallIssued, HandoffChecked, HandoffChecked, HandoffChecked]
    recall = rollout.job.reported[0]
    assert (recall.target_agent, recall.code_patch_hint, recall.retry) == ("a", "Write f.", 1)
    _, prompt = rollout.requests_of("a1")[0].messages
    assert prompt.content.startswith(f"Do a.\n\nTask: {TASK}")
    assert prompt.content.endswith("Your last report: first")
    for field, _ in recall.ListFields()[:7]:
        assert f"\n{field.name}: " in prompt.content
    _, failed, again, _ = rollout.conversations
    assert (failed.recalled, again.recalled) == (True, False)
    assert failed.delegated_by == again.delegated_by != ""
    assert [any(turn.supervised for turn in each.turns) for each in (failed, again)] == [0, 1]


def test_when_retries_run_out_the_episode_goes_on_with_the_failure_on_record(tmp_path):
    rollout = play(tmp_path, lines(), NEEDS_FILE, max_retries=2)
    assert rollout.outcome == "completed"
    assert rollout.handoffs == [*[("a", ["mine"])] * 3, ("b", [])]
    assert sum(isinstance(event, RecallIssued) for event in rollout.job.reported) == 2
    assert "Failed checks:\n- mine: f: No such file" in rollout.results()[0]


def test_advisory_contracts_record_and_recall_nobody(tmp_path):
    rollout = play(tmp_path, lines(), NEEDS_FILE, contracts="advisory")
    assert rollout.handoffs == [("a", ["mine"]), ("b", [])]
    assert rollout.results()[0] == "a done"
    assert not rollout.conversations[1].recalled


def test_a_failed_attempt_keeps_its_loss_when_the_settings_ask(tmp_path):
    settings = {"training": {"train_on_recalled": True}}
    failed = play(tmp_path, lines(), NEEDS_FILE, settings=settings).conversations[1]
    assert failed.recalled
    assert failed.turns[-1].supervised


def test_events_stay_small_whatever_the_checks_print(tmp_path):
    checks = [{"name": f"c{n}", "run": "c" * 5000, "hint": "h" * 5000} for n in range(50)]
    sandbox = FakeSandbox(lambda _: Exit(1, "x" * 100_000))
    workflow = team(agent("a", contract={"checks": checks}))
    rollout = play(tmp_path, lines(), workflow, sandbox, max_retries=1)
    assert max(event.ByteSize() for event in rollout.job.reported) < 20_000


@pytest.mark.parametrize(
    ("last", "outcome", "passed"), [(finish({"rows": 1}), "completed", 3), (write("f"), "loop", 1)]
)
def test_the_tasks_contract_is_checked_whatever_the_outcome(tmp_path, last, outcome, passed):
    task = {"contract": {"files": ["f"], "report": ROWS}}
    rollout = play(tmp_path, lines(orchestrator=[write("f"), last]), task=task)
    assert rollout.outcome == outcome
    assert (rollout.finished.checks_passed, rollout.finished.checks_total) == (passed, 3)
    assert "rows" not in repr(rollout.requests[0])
