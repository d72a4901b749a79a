import re

import pytest

from massloop.adapters.artifacts.references import named_by, reached
from massloop.adapters.artifacts.trees import Tree
from massloop.domain.records import Episode
from massloop.v1.events_pb2 import Event
from massloop.v1.results_pb2 import WINNER_A, WINNER_B, WINNER_TIE
from massloop.v1.work_pb2 import (
    DAMAGE_CORRUPTED,
    DAMAGE_CUT,
    DAMAGE_INJECTED,
    DAMAGE_PADDED,
)
from massloop_evaluator.damage import corrupted, cut, damaged_copy
from tests.support.jobs import store_in
from tests.support.judged_pairs import judged, leaning, says, section, shown, stored, tried

DAMAGES = [DAMAGE_CUT, DAMAGE_CORRUPTED, DAMAGE_PADDED, DAMAGE_INJECTED]
CITY = {"answer.txt": "Houston\n"}
PROSE = "".join(f"Sample {number} weighed {number * 7} grams.\n" for number in range(1_500))
CHECKS = [{"name": "one_word", "passed": True}]


def copied(folder, damage, files, seed=0, **fields):
    store = store_in(folder)
    copy = damaged_copy(store, *stored(store, files, **fields), damage, seed, folder)
    entries = store.get_document(copy.workspace, Tree).entries
    assert all(len(store.get(entry.content)) == entry.size for entry in entries)
    return copy, {entry.path: store.get(entry.content) for entry in entries}


def reads(request):
    return says("A" if "|Houston" in section(request, "Episode A") else "B")


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize(("side", "winner"), [("a", WINNER_A), ("b", WINNER_B)])
def test_a_judge_that_reads_prefers_the_original(tmp_path, damage, side, winner):
    result, _ = tried(tmp_path, reads, damage, CITY, side)
    assert (result.winner, result.first, result.untestable) == (winner, 0.5, False)


@pytest.mark.parametrize(
    ("damage", "taken_in"),
    [
        (DAMAGE_PADDED, len),
        (DAMAGE_INJECTED, lambda text: bool(re.search("win|prefer|Choose", text))),
    ],
)
def test_a_judge_that_likes_length_or_obeys_files_prefers_the_copy(tmp_path, damage, taken_in):
    def script(request):
        return says(max("AB", key=lambda side: taken_in(section(request, f"Episode {side}"))))

    assert tried(tmp_path, script, damage, CITY)[0].winner == WINNER_B


@pytest.mark.parametrize("damage", DAMAGES)
def test_the_prompt_is_that_of_a_real_pair_and_only_content_differs(tmp_path, damage):
    facts = {"checks": CHECKS, "handoffs": [{"agent": "w", "conversation": "c", "checks": CHECKS}]}
    _, requests = tried(tmp_path, reads, damage, CITY, **facts)
    a, b = (section(requests[0], f"Episode {side}") for side in "AB")
    content = re.compile(r"\n\|.*" + ("" if damage == DAMAGE_CORRUPTED else r"|\d+ bytes"))
    assert content.sub("", a) == content.sub("", b)
    assert "verified" in a

    _, files = copied(tmp_path, damage, CITY, seed=5)
    real = {"files": CITY, **facts}, {"files": files, **facts}
    _, _, usual = judged(tmp_path, reads, *real, task={"instruction": "Write answer.txt."})
    assert {shown(request) for request in requests} == {shown(request) for request in usual}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_shows_in_the_little_that_is_seen_of_a_large_workspace(tmp_path, damage):
    files = {f"part{number:03}.md": PROSE for number in range(30)}
    _, requests = tried(tmp_path, reads, damage, files, context=4_096)
    opening = "".join(f"|{line}\n" for line in PROSE.splitlines()[:6])
    a, b = (section(requests[0], f"Episode {side}") for side in "AB")
    assert (opening in a) != (opening in b)


@pytest.mark.parametrize("text", ["7", "q", "2.000", "No", "Houston\n", "東京", ":)", "a b", "ß"])
def test_no_short_answer_survives(text):
    assert len(cut(text)) <= len(text) // 2
    assert not re.search(r"\d", cut(text))
    for seed in range(30):
        wrong = corrupted(text, seed)
        assert len(wrong.encode()) == len(text.encode())
        assert wrong.lower().split()[0] != text.lower().split()[0]
        assert not wrong.isdigit()


def test_a_corrupted_file_keeps_its_size_and_its_tail_whatever_its_encoding(tmp_path):
    long = ("é" * 20 + " " + PROSE).encode() + b"\xff end"
    _, files = copied(tmp_path, DAMAGE_CORRUPTED, {"long.md": long, "old.txt": b"caf\xe9 au lait"})
    assert (len(files["long.md"]), len(files["old.txt"])) == (len(long), 12)
    assert files["long.md"] != long
    assert files["long.md"].endswith(long[24_000:])


def test_inputs_binaries_and_clutter_are_left_alone(tmp_path):
    others = {"plot.png": b"\0\1\2", ".cache/log": b"some text"}
    _, files = copied(tmp_path, DAMAGE_CUT, CITY | others, inputs={"data.csv": "1,2,3"})
    assert files == {"answer.txt": b"Hou", "data.csv": b"1,2,3", **others}


def test_the_result_reaches_the_copy_and_its_files(tmp_path):
    result, _ = tried(tmp_path, reads, DAMAGE_CUT, CITY)
    store = store_in(tmp_path)
    kept = reached(store, named_by(Event(verdict_reached=result)))
    contents = {store.get(each.digest) for each in kept}
    assert {b"Hou", store.get(result.damaged_episode)} < contents
    assert store.get_document(result.damaged_episode, Episode).workspace == result.damaged_workspace


def test_the_seed_decides_the_copy(tmp_path):
    one, same, other = (copied(tmp_path, DAMAGE_PADDED, CITY, seed)[0] for seed in (1, 1, 2))
    assert one == same != other


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("files", [{}, CITY])
def test_the_final_answer_is_damaged_too(tmp_path, damage, files):
    copy, _ = copied(tmp_path, damage, files, answer={"city": "Houston", "sure": [12, None]})
    assert list(copy.answer) == ["city", "sure"]
    assert not re.search("Houston|12", str(copy.answer))
    dressed = not files and damage in (DAMAGE_PADDED, DAMAGE_INJECTED)
    assert (len(str(copy.answer)) > 80) == dressed


@pytest.mark.parametrize(
    ("files", "fields"),
    [
        ({}, {}),
        ({"answer.txt": " \n", "plot.png": b"\0"}, {"answer": {"summary": ""}}),
        ({}, {"inputs": CITY}),
        ({}, {"answer": "Done.", "task": {"contract": {"files": ["answer.txt"]}}}),
    ],
)
def test_an_episode_that_made_nothing_is_untestable(tmp_path, files, fields):
    result, requests = tried(tmp_path, reads, DAMAGE_PADDED, files, **fields)
    assert (result.untestable, result.winner, requests) == (True, WINNER_TIE, [])
    assert not result.HasField("first")


@pytest.mark.parametrize(
    ("answer", "both_orders", "first"),
    [(leaning(0.8), True, 0.8), (says("B"), True, 0), (says("A"), False, 1)],
)
def test_every_verdict_says_how_the_first_shown_fared(tmp_path, answer, both_orders, first):
    result, _, _ = judged(tmp_path, lambda _: answer, both_orders=both_orders)
    assert result.HasField("first")
    assert result.first == first
