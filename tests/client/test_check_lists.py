import json

from massloop.adapters.artifacts.store import ObjectArtifacts
from massloop.adapters.log.port import MAX_RECORD_BYTES
from massloop.client.check import check, unasked
from massloop.client.mandates import draw_up, store_task
from massloop.domain.task import MAX_TASKS, SealedChecks, Task
from massloop.project.config import load_project
from massloop_cli.printing.runs import print_checked

TICKETS = "Ticket ID,subject,kind,agent\n" + "".join(
    f"#{100 + n},Order {n},{('bug', 'bill')[n % 2]},Ann\n" for n in range(10)
)
MAPPING = {"from": "t.csv", "instruction": "Sort it.", "input": "On {subject}", "answer": "kind"}


def project(folder, rows, tasks):
    (folder / "t.csv").write_text(rows)
    (folder / "massloop.yaml").write_text(json.dumps({"model": {"name": "a/b"}, "tasks": tasks}))
    return load_project(folder)


def test_check_shows_what_became_of_a_list(tmp_path, capsys):
    checked = check(project(tmp_path, TICKETS + "#110,Odd,,Ann\n", MAPPING), None, unasked)
    print_checked(checked)
    shown, number = capsys.readouterr().out, int(checked.listing.first_task) - 100
    assert "Tasks: 2 holdout, 4 test, 4 train, of 11 rows\n" in shown
    assert f"[user] On Order {number}\n" in shown
    assert f"Its answer, one of 2 classes: {('bug', 'bill')[number % 2]}\n" in shown
    assert "Columns not used: agent\nIds changed: 10, such as #100 to 100\n" in shown
    assert "Note: left out for an empty answer: 1 of the rows" in shown


def test_check_shows_the_first_row_of_a_list_of_instructions(tmp_path):
    rows = "instruction,input,output\nTranslate.,The ferry.,Le bac.\n"
    checked = check(project(tmp_path, rows, "t.csv"), None, unasked)
    assert [message.content for message in checked.first_row] == ["Translate.\n\nThe ferry."]
    assert checked.listing.unused_columns == ["output"]


def test_a_rows_own_id_and_its_match_are_stored(tmp_path):
    loaded = project(tmp_path, TICKETS, {**MAPPING, "match": "contains"})
    store = ObjectArtifacts.in_folder(tmp_path / "store")
    granted = store_task(loaded.tasks[0], store, store, "salt")
    assert store.get_document(granted.task, Task).row_id == "#100"
    assert store.get_document(granted.sealed, SealedChecks).match == "contains"


def test_the_largest_sample_fits_in_the_event_that_grants_it(tmp_path):
    loaded = project(tmp_path, TICKETS, MAPPING)
    store = ObjectArtifacts.in_folder(tmp_path / "store")
    one = store_task(loaded.tasks[0], store, store, "salt")
    longest = one.model_copy(update={"id": "x" * 64, "split": "holdout", "workflow": one.task})
    mandate = draw_up(loaded.settings, None, [longest] * MAX_TASKS, {}, "0" * 64)
    assert len(mandate.to_json()) < 0.9 * MAX_RECORD_BYTES
