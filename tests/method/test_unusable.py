"""Cycles in which a stage gave nothing usable, and results that are less than they seem."""

import re

import pytest

from massloop.v1 import results_pb2 as results
from massloop_console.redaction import status_without_content
from tests.support.scripted_world import scripted
from tests.support.world import World, task

GOOD = scripted(best=("trial-1",))
SEARCH_ONLY = {"training": {"enabled": False}}
INVALID = results.WorkflowProposed(problem="not JSON")
UNJUDGED = results.VerdictReached(winner=results.WINNER_INVALID, problem="no winner")
MALFORMED = results.EpisodeFinished(outcome=results.OUTCOME_MALFORMED, episode="e")
CHEATED = results.EpisodeInspected(disqualified=True)


def spoilt(kind, result, where="", tasks=None, **settings):
    def answer(asked):
        return result if asked.HasField(kind) and where in asked.id else GOOD(asked)

    tasks = tasks or [task("a", guarded=True), task("b", guarded=True)]
    return World(tasks, answer, **{"generations": 1, **settings}).finish()


def codes(world):
    return [warning.code for warning in world.status.warnings]


@pytest.mark.parametrize(
    ("kind", "result", "settings", "words"),
    [
        ("proposal", INVALID, {}, "4 proposals could not be used, such as g1/a/proposal-1: not J"),
        ("proposal", INVALID, SEARCH_ONLY, "4 proposals"),
        ("verdict", UNJUDGED, SEARCH_ONLY, "6 verdicts"),
        ("verdict", UNJUDGED, {"judge": {"tests": 2}}, "8 verdicts"),
        ("episode", MALFORMED, SEARCH_ONLY, "with the outcome malformed"),
        ("inspection", CHEATED, SEARCH_ONLY, "it was disqualified"),
    ],
)
def test_a_stage_with_nothing_usable_stops_the_run_until_it_is_mended(
    kind, result, settings, words
):
    world = spoilt(kind, result, **settings)
    status = world.status
    assert (status.status, status.stop_reason, status.serving) == ("failed", "nothing_usable", 0)
    assert words in status.detail
    assert status.example in world.work()

    assert not world.resume()
    assert world.finish().status.stop_reason == "nothing_usable"
    world.answer = GOOD
    assert not world.resume()
    assert world.finish().status.stop_reason == "completed"
    assert [one.status for one in world.status.generations[1:3]] == ["abandoned"] * 2


def test_only_a_run_that_has_failed_can_resume_with_more_room_to_answer():
    def roomier(world):
        return world.resume(search=world.settings.search.model_dump() | {"max_tokens": 900})

    assert "cannot make this change" in roomier(World())
    assert not roomier(spoilt("proposal", INVALID))


def test_a_fork_from_the_stop_begins_the_cycle_again():
    world = spoilt("proposal", INVALID, **SEARCH_ONLY)
    world.answer = GOOD
    assert not world.fork("f", world.state.sequence)
    assert world.finish().status.stop_reason == "completed"


def test_a_search_that_leaves_no_workflow_is_not_complete():
    refused = results.WorkflowProposed(problem="too large")
    world = spoilt("proposal", refused, tasks=[task("a", workflow=None)], **SEARCH_ONLY)
    assert (world.status.stop_reason, world.status.serving) == ("nothing_usable", 0)


def test_a_few_invalid_proposals_after_valid_ones_are_a_warning():
    world = spoilt("proposal", INVALID, "g2/", [task("a")], generations=2, **SEARCH_ONLY)
    assert world.status.stop_reason == "completed"
    (warning,) = (one for one in world.status.warnings if one.code == "invalid_proposals")
    assert warning.message.startswith("2 of 4 proposals were invalid, such as g2/a/proposal-1")


@pytest.mark.parametrize(
    ("where", "errors", "warned"), [("", 2, "1, 2"), ("g2/", 2, "2"), ("", 1, "")]
)
def test_a_tool_that_gives_only_errors_in_a_cycle_is_a_warning(where, errors, warned):
    def answer(asked):
        result = GOOD(asked)
        if asked.HasField("episode"):
            failed, cause = errors * (where in asked.id), f"wrong password in {asked.id[:2]}"
            result.tool_uses.add(name="find", calls=2, errors=failed, last_error=cause)
        return result

    status = World([task("a")], answer, generations=2, **SEARCH_ONLY).finish().status
    shown, sent = (
        [one.message for one in each.warnings if one.code == "tool_errors"]
        for each in (status, status_without_content(status))
    )
    assert len(shown) == bool(warned)
    for whole, redacted in zip(shown, sent, strict=True):
        assert re.match(rf"the tool find gave an error on every call in cycles? {warned} ", whole)
        assert whole == f"{redacted}: wrong password in g2"


def test_a_run_in_which_all_went_well_has_no_warning_of_its_stages():
    world = World([task("a")], GOOD, judge={"tests": 1}, generations=1, **SEARCH_ONLY).finish()
    assert world.status.stop_reason == "completed"
    assert not [code for code in codes(world) if code.startswith(("judge", "search", "invalid"))]


@pytest.mark.parametrize(
    ("kind", "result", "where", "code"),
    [
        ("verdict", UNJUDGED, "/a/", "invalid_verdicts"),
        ("verdict", UNJUDGED, "/a/", "judge_untested"),
        ("verdict", results.VerdictReached(winner=results.WINNER_TIE), "", "search_unchanged"),
        ("episode", MALFORMED, "/a/", "failed_episodes"),
        ("episode", results.EpisodeFinished(outcome=1, truncated=1), "/t/", "truncated_replies"),
        ("inspection", results.EpisodeInspected(measure_error="x"), "/t/", "measure_errors"),
        ("inspection", CHEATED, "/t/", "disqualified"),
        ("proposal", INVALID, "/c/", "no_workflow"),
    ],
)
def test_what_makes_a_result_less_than_it_seems_is_a_warning(kind, result, where, code):
    tasks = [task("a"), task("b"), task("c", workflow=None), task("t", "test")]
    world = spoilt(kind, result, where, tasks, **SEARCH_ONLY)
    assert world.status.stop_reason == "completed"
    assert code in codes(world)
