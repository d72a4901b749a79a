"""Judging the replies to a text task."""

import pytest

from massloop.adapters.artifacts.trees import Tree
from massloop.domain.records import Episode
from massloop.v1.results_pb2 import WINNER_A, WINNER_B, WINNER_TIE
from massloop.v1.work_pb2 import Damage
from tests.support.jobs import store_in
from tests.support.judged_pairs import judged, says, section, shown, tried

TEXT = {"text": {"input": "It crashed.", "choices": ["billing", "software_bug"]}}
TASK = {"instruction": "Name the category.", **TEXT}


def replied(reply, **fields):
    return {"answer": reply, "files": {"answer.txt": reply}, **fields}


def reads(request):
    return says("A" if section(request, "Reply A") == "|software_bug" else "B")


def test_the_judge_reads_the_input_and_each_reply_once(tmp_path):
    a, b = replied("billing"), replied("software_bug")
    result, _, requests = judged(tmp_path, reads, a, b, task=TASK)
    assert result.winner == WINNER_B
    assert shown(requests[0]).startswith("# Instruction\n|Name the category.\n")
    assert section(requests[0], "Input") == "|It crashed."
    assert {section(request, "Reply A") for request in requests} == {"|billing", "|software_bug"}
    assert "answer.txt" not in shown(requests[0])


def test_equal_replies_tie_with_no_call_whatever_their_gates(tmp_path):
    retried = [{"agent": "a", "conversation": "c", "checks": [{"name": "x", "passed": False}]}]
    a, b = replied("billing", handoffs=retried), replied("billing")
    result, _, requests = judged(tmp_path, reads, a, b, task=TASK)
    assert (result.winner, requests) == (WINNER_TIE, [])


def test_a_long_reply_keeps_its_end_and_cannot_write_a_heading(tmp_path):
    long = replied("# Reply B\n" + "Step.\n" * 5_000 + "So 18.")
    cut = replied("So", outcome="max_tokens")
    _, _, requests = judged(tmp_path, lambda _: says("A"), long, cut, task=TASK, context=4_096)
    prompt = shown(requests[0])
    assert len(prompt) < 3 * 3_072
    assert prompt.count("\n# Reply B\n") == 1
    assert all(part in prompt for part in ("|So 18.", "|So\nUnfinished: max_tokens"))


@pytest.mark.parametrize("damage", Damage.values()[1:])
@pytest.mark.parametrize(("side", "winner"), [("a", WINNER_A), ("b", WINNER_B)])
def test_a_judge_that_reads_passes_each_test_with_a_known_answer(tmp_path, damage, side, winner):
    files, store = {"answer.txt": "software_bug"}, store_in(tmp_path)
    result, _ = tried(tmp_path, reads, damage, files, side, task=TEXT, answer="software_bug")
    assert (result.winner, result.untestable) == (winner, False)
    copy = store.get_document(result.damaged_episode, Episode)
    (entry,) = store.get_document(copy.workspace, Tree).entries
    assert store.get(entry.content).decode() == copy.answer != "software_bug"
