"""The report."""

import html

import pytest

from massloop import Client, InputError
from massloop.state.events import public_key
from massloop.v1.results_pb2 import EpisodeInspected
from massloop_console.backend import Backend
from massloop_console.report import write_report
from tests.support.browsing import Parsed
from tests.support.console_scene import HOSTILE, Scene
from tests.support.world import KEYS


def test_the_client_writes_one_file_that_needs_and_runs_nothing(scene, tmp_path):
    text = Client(scene.home.path).report("fork", to=tmp_path / "out/run.html").read_text()
    parsed = Parsed(text)
    assert parsed.active() == []
    assert {href[0] for href in parsed.values("href")} == {"#"}
    assert "url(" not in text.partition("</style>")[0]
    assert parsed.values("class").count("chart") >= 4
    said = html.unescape(text)
    status, usage = scene.status, scene.status.usage
    for fact in (HOSTILE, status.state_digest, f"{usage.input_tokens:,}", "Standing grant"):
        assert fact in said
    assert "Audit passes" in said
    assert {"results", "costs", "mandate", "tasks", "approvals", "audit"} <= {*parsed.values("id")}


def test_a_report_says_at_its_top_that_the_grant_is_not_the_trusted_keys(tmp_path):
    scene, path = Scene(tmp_path).save(), tmp_path / "run.html"
    write_report(Backend(scene.home.path), "r", path, [public_key(KEYS["stranger"])])
    assert "Audit fails" in path.read_text().partition("<h2")[0]
    assert "not the trusted key" in path.read_text()


def test_a_file_is_never_overwritten(scene, tmp_path):
    (path := tmp_path / "run.html").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        write_report(Backend(scene.home.path), "r", path, [])
    assert path.read_text() == "mine"


def test_a_report_says_what_its_means_leave_out(tmp_path):
    scene, path = Scene(tmp_path), tmp_path / "run.html"
    usual, cheated = scene.answer, EpisodeInspected(disqualified=True)
    scene.answer = lambda work: cheated if work.id.endswith("test-inspection") else usual(work)
    write_report(Backend(scene.finish().save().home.path), "r", path, [])
    assert "1 test tasks were disqualified, and count as 0" in path.read_text()
