from types import SimpleNamespace

import pytest

from massloop.adapters.home import Home
from massloop.client import session
from massloop.errors import OutageError
from massloop.views.documents import RunStatus

AWAY = OutageError("nobody answers")


def follow(tmp_path, *replies, generations=()):
    """The details that a watcher sees, when a server gives these replies in turn."""
    left, seen = iter(replies), []

    def watch(run):
        if isinstance(reply := next(left), Exception):
            raise reply
        return RunStatus.model_construct(status=reply, detail="", generations=generations)

    client = session.Session(Home(tmp_path), "127.0.0.1:1")
    client._follow(SimpleNamespace(watch=watch), "r1", lambda status: seen.append(status.detail))
    return seen


def test_a_watched_run_outlasts_its_servers_restart(tmp_path):
    assert follow(tmp_path, "running", AWAY, "completed") == ["", "nobody answers", ""]


def test_a_server_that_stays_away_ends_the_watch_and_not_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "PATIENCE_SECONDS", 0)
    with pytest.raises(OutageError, match="Run r1 goes on whenever the server is up"):
        follow(tmp_path, "running", AWAY, "completed")


@pytest.mark.parametrize(
    ("train", "test", "pause"), [(300, 100, 0.25), (0, 1_000, 0.5), (4_000, 0, 2), (20_000, 0, 5)]
)
def test_a_larger_run_is_asked_for_its_status_less_often(tmp_path, monkeypatch, train, test, pause):
    pauses, measured = [], {"test": SimpleNamespace(tasks=test)}
    monkeypatch.setattr(session.time, "sleep", pauses.append)
    generations = [SimpleNamespace(tasks=train, measurements=measured)]
    follow(tmp_path, "running", "completed", generations=generations)
    assert pauses == [0, pause]
