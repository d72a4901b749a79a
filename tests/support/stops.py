"""Stopping a real run midway, and what must be true once it has gone on."""

import threading

from tests.support.project import capable_model


def stall(model, after):
    """The server answers so many requests and then hangs, until the event is set."""
    release, stalled = threading.Event(), threading.Event()

    def script(request):
        if len(model.requests) > after and not release.is_set():
            stalled.set()
            release.wait()
        return capable_model(request)

    model.script = script
    return stalled, release


def assert_nothing_was_redone(client):
    finished = set()
    for event in client.events():
        if event.type == "work_assigned":
            assert event.payload["work"]["id"] not in finished
        elif event.type in ("episode_finished", "verdict_reached", "workflow_proposed"):
            finished.add(event.attempt["work"])
    assert client.status().stop_reason == "completed"
