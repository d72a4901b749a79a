from pathlib import Path
from types import SimpleNamespace

from benchmarks.hindsight import hindsight
from benchmarks.unlabelled.table import tables
from massloop.adapters.artifacts.store import ObjectArtifacts
from massloop.adapters.artifacts.trees import Entry, Tree


def test_the_page_shows_what_the_summaries_say():
    page = (Path(__file__).parents[2] / "docs" / "results.md").read_text()
    assert [table for table in tables() if table not in page] == []


def test_hindsight_tells_form_from_rightness_and_scores_the_judge(tmp_path):
    store = ObjectArtifacts.in_folder(tmp_path)

    def event(kind, label, **payload):
        attempt = {"work": f"g1/task/{label}"}
        return SimpleNamespace(type=kind, generation=1, attempt=attempt, payload=payload)

    def episode(label, word, passed):
        entry = Entry(path="answer.txt", content=store.put(word.encode()))
        tree = store.put_document(Tree(entries=(entry,)))
        checks = {"checks_passed": passed, "checks_total": 2}
        return event("episode_finished", label, workspace=tree, **checks)

    def verdict(label, a, b, preference):
        pair = {"a": f"g1/task/{a}", "b": f"g1/task/{b}"}
        work = {"id": f"g1/task/{label}", "verdict": {"pair": pair}}
        return [
            event("work_assigned", label, work=work),
            event("verdict_reached", label, preference=preference),
        ]

    events = [
        episode("right", "Oslo\n", 2),
        episode("wrong", "Rome", 2),
        episode("unfit", "no idea", 0),
        *verdict("good", "wrong", "right", 0.1),
        *verdict("bad", "right", "wrong", 0.4),
        *verdict("settled-by-checks", "right", "unfit", 0.9),
        event("episodes_ranked", "selection", train=["g1/task/wrong"]),
        episode("test", "Oslo", 2),
    ]
    client = SimpleNamespace(events=lambda run: events)
    assert hindsight(client, "last", store, {"task": "Oslo"})[1] == {
        "fit": [1, 1, 0],
        "right_in_fit": [1, 0],
        "judge": [1, 0],
        "right_in_chosen": [0],
        "form": [1],
        "right_in_form": [1],
    }
