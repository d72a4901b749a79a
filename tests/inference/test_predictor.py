import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from massloop import InputError, MassloopError, load
from massloop.adapters.artifacts.memory import MemoryArtifacts
from massloop.adapters.artifacts.merged import BASE_LINK_FILE, BaseLink, unpacked_base
from massloop.adapters.artifacts.trees import put_tree
from massloop.domain.names import served_name
from massloop.inference.exported import read_export
from massloop.project.config import load_project
from tests.support.exports import shouting, write_export
from tests.support.openai_server import Refusal

SOLVER = {"id": "solver", "role": "Solver", "instruction": "Solve it."}


def test_threads_call_at_once_and_each_gets_its_own_answer(predictor, model):
    together = threading.Barrier(12, timeout=30)
    model.script = lambda request: (together.wait(), shouting(request))[1]
    texts = [f"row {number}" for number in range(12)]
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(predictor, texts)) == [text.upper() for text in texts]


def test_columns_become_the_input_that_the_list_made_of_them(tmp_path, model):
    template = "{{{subject}}}\n\n{body}"
    (tmp_path / "rows.jsonl").write_text(json.dumps({"Subject": 7, "body": ["a", "b "]}))
    config = {"model": {"name": "m"}, "tasks": {"from": "rows.jsonl", "input": template}}
    (tmp_path / "massloop.yaml").write_text(json.dumps(config))
    listed = load_project(tmp_path).tasks[0].text
    with load(write_export(tmp_path / "out", model.url, template=listed.template)) as ask:
        assert (
            ask(subject=7.0, body=["a", "b "]) == ask({"SUBJECT": 7}, body="a\nb") == "{7}\n\nA\nB"
        )
        with pytest.raises(InputError, match="no column 'body'"):
            ask(subject="x", bdy="y")
    assert [request["messages"][-1]["content"] for request in model.requests] == [listed.input] * 2


@pytest.mark.parametrize("given", [None, " \n", "a\0b", "\ud800", "x" * 100_001, 7], ids=range(6))
def test_a_bad_input_is_refused_before_any_call(predictor, model, given):
    with pytest.raises(InputError):
        predictor(given)
    assert not model.requests


def test_a_flawed_answer_warns_and_a_missing_one_raises(tmp_path, model):
    with load(write_export(tmp_path, model.url, choices=("BUG", "Bill"))) as ask:
        assert ask("bill") == "Bill"
        with pytest.warns(UserWarning, match="not on the list"):
            ask("other")
        model.script = lambda _: Refusal(400, "over the context length")
        with pytest.raises(MassloopError, match="does not fit"):
            ask("long")


def test_every_exemplar_is_shown_as_it_was_found(tmp_path, model):
    texts = ["no", "007", "a\x85b \n c\u2028d", "é: #\t\r\n 🙂", "null", "x\0y"]
    exemplars = [{"prompt": text, "reply": text, "not_for": "input"} for text in texts]
    team = {"agents": [{**SOLVER, "exemplars": exemplars}]}
    with load(write_export(tmp_path, model.url, workflow=team)) as ask:
        ask("new")
    assert [one["content"] for one in model.requests[0]["messages"][1:-1:2]] == texts


@pytest.mark.sandbox
def test_an_agents_command_runs_in_the_sandbox(tmp_path, model):
    (tmp_path / "secret").write_text("hidden words")
    checker = {**SOLVER, "id": "checker", "runs": f"cat answer.txt {tmp_path}/secret"}
    team = {"agents": [SOLVER, checker], "hops": [{"from": "solver", "to": "checker"}]}
    with load(write_export(tmp_path / "out", model.url, workflow=team)) as ask:
        printed = ask("draft").partition("PRINTED")[2]
    assert "DRAFT" in printed
    assert "HIDDEN WORDS" not in printed


def with_adapter(folder, url, **files):
    (folder / "adapter").mkdir()
    for name, text in {"adapter_config.json": "{}", **files}.items():
        (folder / "adapter" / name).write_text(text)
    return write_export(folder, url, adapter=put_tree(MemoryArtifacts(), folder / "adapter"))


def test_the_exports_own_adapter_answers_and_a_changed_one_is_refused(tmp_path, model):
    with load(with_adapter(tmp_path, model.url)) as ask:
        ask("x")
        name = served_name(ask.recipe.settings.model, ask.recipe.adapter)
    assert model.requests[-1]["model"] == name != "scripted"
    assert model.adapters == {name: tmp_path / "adapter"}
    (tmp_path / "adapter" / "adapter_config.json").write_text("{ }")
    with pytest.raises(InputError, match="not the adapter that was exported"):
        load(tmp_path)


def test_a_merged_base_is_read_where_it_lies(tmp_path, model):
    link = BaseLink(merged=f"sha256:{'1' * 64}")
    _, weights = read_export(with_adapter(tmp_path, model.url, **{BASE_LINK_FILE: link.to_json()}))
    assert unpacked_base(weights, link.merged, tmp_path / "cache") == tmp_path / "base"


def test_a_folder_that_is_no_export_says_so(tmp_path, model):
    with pytest.raises(InputError, match=r"has no predictor\.json"):
        load(tmp_path)
    write_export(tmp_path, model.url, workflow={"agents": [SOLVER]})
    (tmp_path / "workflow.yaml").write_text("agents: [")
    with pytest.raises(InputError, match=r"workflow\.yaml cannot be read"):
        load(tmp_path)


def test_nothing_is_left_once_it_is_closed(tmp_path, model, monkeypatch):
    folder = write_export(tmp_path / "export", model.url)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with load(folder) as ask:
        ask("x")
    assert list(tmp_path.iterdir()) == [folder]
    assert "massloop-predictor" not in [thread.name for thread in threading.enumerate()]
