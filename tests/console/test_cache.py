"""The saved index: when it is used, when it is not, and a log that is damaged behind it."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from massloop import Client
from massloop.adapters.home import Home
from massloop.state import ledger
from massloop.v1.governance_pb2 import GenerationRolledBack
from massloop_console.index import cache, follower
from tests.support.broker import kafka_broker, new_topic
from tests.support.browsing import browsing, text_of
from tests.support.console_scene import Scene
from tests.support.project import wait_for
from tests.support.stored_world import StoredWorld, intrude

PAGES = [
    *("", "/generations", "/generations/1", "/search/1/a", "/episodes", "/ranking/1/a"),
    *("/approvals", "/audit?q=completed", "/rejected", "/history?at=20", "/history"),
]
BAD = 12
"""The record that tests damage."""


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path, {"a": "train", "h": "holdout"}, generations=1)


@pytest.fixture
def applied(monkeypatch):
    """The records that ledgers have applied."""
    records, evolve = [], ledger.evolve
    monkeypatch.setattr(ledger, "evolve", lambda *given: records.append(given[1]) or evolve(*given))
    return records


def shown(home, run="r", **options):
    with browsing(home, **options) as browser:
        pages = [browser.get(f"/runs/{run}{page}") for page in PAGES]
    assert [page.status_code for page in pages] == [200] * len(PAGES)
    return list(map(text_of, pages))


def saved(home):
    (path,) = home.glob("cache/console/*.sqlite")
    return path


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def harm_log(home, statement):
    unguard = "DROP TRIGGER IF EXISTS no_update; DROP TRIGGER IF EXISTS no_delete;"
    execute(home / "events.sqlite", f"{unguard} {statement}")


def test_a_second_start_replays_nothing_and_shows_the_same(scene, applied):
    home = scene.finish().save().home.path
    applied.clear()
    first = shown(home)
    assert applied == scene.log
    applied.clear()
    assert (shown(home), applied) == (first, [])


def test_a_stale_index_reads_only_the_tail_and_comes_to_what_a_whole_replay_does(scene, applied):
    home = scene.home.path
    while len(scene.log) < 30:
        scene.step()
    with browsing(scene.save().home.path):
        known = len(scene.log)
    scene.finish().land(scene.log[5])
    assert not scene.act(GenerationRolledBack(to=0), run="r")
    assert not scene.fork("fork", 25, seed=1)
    scene.finish().save()
    applied.clear()
    resumed = shown(home), shown(home, "fork")
    assert applied == scene.log[known:]
    shutil.rmtree(home / "cache")
    assert (shown(home), shown(home, "fork")) == resumed


def truncate(home, monkeypatch):
    os.truncate(saved(home), 5_000)


def edit(home, monkeypatch):
    execute(saved(home), "UPDATE events SET signer = 'forger'")


def forge(home, monkeypatch):
    """All that someone can do who has this code and the home, but not the user's key."""
    edit(home, monkeypatch)
    context = cache.IndexCache(Home(home), ())
    saved(home).rename(saved(home).with_name(context._name(saved(home), bytes(32))))


def upgrade(home, monkeypatch):
    monkeypatch.setattr(cache, "fingerprint", lambda *folders: b"another build")


def change_user(home, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(home.with_name("another user")))


def swap(home, monkeypatch):
    other = Scene(home.with_name("other"), words="Other words", generations=1).finish().save()
    shown(other.home.path)
    saved(home).unlink()
    shutil.copy(saved(other.home.path), home / "cache/console")


def make_a_pipe(home, monkeypatch):
    (path := saved(home)).unlink()
    os.mkfifo(path)


@pytest.mark.parametrize("harm", [truncate, edit, forge, upgrade, change_user, swap, make_a_pipe])
def test_an_index_that_cannot_be_trusted_is_made_again(scene, applied, monkeypatch, harm):
    home = scene.finish().save().home.path
    first = shown(home)
    harm(home, monkeypatch)
    applied.clear()
    assert (shown(home), applied) == (first, scene.log)
    applied.clear()
    assert (shown(home), applied) == (first, [])


def test_an_index_is_not_used_under_another_trust(scene):
    intrude(scene.finish().save().home)
    for trusted in ([scene.state.founder], [], [scene.state.founder]):
        with browsing(scene.home.path, trusted=trusted) as browser:
            mandates = browser.console.follower.view.mandates.values()
        assert [len(one.status.runs) for one in mandates] == ([1] if trusted else [1, 1])


@pytest.mark.broker
def test_the_index_of_a_kafka_log_is_used_again(scene, applied, monkeypatch):
    with kafka_broker() as broker:
        monkeypatch.setenv("MASSLOOP_LOG", f"kafka://{broker}/{new_topic()}")
        scene.home = Home.at(scene.home.path)
        first = shown(scene.finish().save().home.path)
        applied.clear()
        assert (shown(scene.home.path), applied) == (first, [])


def test_the_key_is_for_its_user_alone(scene, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    shown(scene.finish().save().home.path)
    assert (tmp_path / "state/massloop/console.key").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("blocked", ["home/cache", "state"])
def test_it_opens_where_no_index_or_key_can_be_saved(scene, tmp_path, monkeypatch, blocked):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    home = scene.finish().save().home.path
    (tmp_path / blocked).touch()
    assert "Completed" in shown(home)[0]
    assert list(home.glob("cache/console/*.sqlite")) == []


@pytest.mark.sandbox
@pytest.mark.parametrize("opened_before", [False, True])
def test_a_home_on_a_read_only_mount_opens(scene, opened_before):
    home = scene.finish().save().home.path
    if opened_before:
        shown(home)
    program = f"from tests.console.test_cache import shown; print(shown({str(home)!r})[0])"
    mount = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", home, home]
    command = [*mount, sys.executable, "-c", program]
    assert b"Completed" in subprocess.check_output(command, cwd=Path(__file__).parents[2])


ALTERED = f"UPDATE records SET data = CAST(data || x'00' AS BLOB) WHERE position = {BAD}"
NAMED = f"record {BAD}, where event {BAD} was, is bad"


@pytest.mark.parametrize(
    ("statement", "opened_before", "words"),
    [
        (ALTERED, False, NAMED),
        (ALTERED, True, NAMED),
        (f"DELETE FROM records WHERE position = {BAD}", False, "is missing or out of place"),
        (f"DELETE FROM records WHERE position > {BAD}", True, f"it has {BAD} events, and once had"),
    ],
    ids=["altered", "altered behind the index", "missing", "cut short behind the index"],
)
def test_a_damaged_log_is_an_error_and_not_a_shorter_history(
    scene, statement, opened_before, words
):
    home = scene.finish().save().home.path
    if opened_before:
        shown(home)
    harm_log(home, statement)
    for _ in range(2):
        with browsing(home) as browser:
            runs, run = browser.get("/"), browser.get("/runs/r")
        assert words in text_of(runs)
        assert "No run can be shown" in text_of(runs)
        assert (run.status_code, words in text_of(run)) == (500, True)


def test_damage_shows_in_a_console_that_is_open(scene, monkeypatch):
    for name in ("_CHECK_SECONDS", "_RETRY_SECONDS"):
        monkeypatch.setattr(follower, name, 0)
    with browsing(home := scene.finish().save().home.path) as browser:
        harm_log(home, ALTERED)
        wait_for(lambda: NAMED in text_of(browser.get("/")))
        assert browser.get("/runs/r").status_code == 500


def test_a_backup_leaves_the_index_out_and_clean_removes_it(tmp_path):
    (world := StoredWorld(tmp_path).finish()).saved()
    home = world.home.path
    with browsing(home):
        pass
    size = saved(home).stat().st_size
    Client(home).backup(tmp_path / "backup")
    Client(tmp_path / "restored").restore(tmp_path / "backup")
    assert list(tmp_path.glob("**/console/*.sqlite")) == [saved(home)]
    assert Client(home).clean().removed["cache"].bytes == size
    assert list(home.glob("cache/console/*")) == []
