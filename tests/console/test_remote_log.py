import threading

import pytest

from massloop.adapters.log.port import Record
from massloop.errors import OutageError
from massloop_console import remote_log
from massloop_console.remote_log import StreamReader

RECORDS = [Record("m", bytes([number])) for number in range(5)]


def to_end(reader):
    return [record for batch in iter(lambda: reader.poll(0), []) for record in batch]


def test_a_reader_that_has_fallen_behind_passes_the_ends_that_the_log_has_outgrown():
    sent = threading.Event()

    def stream():
        for record in RECORDS:
            yield from (record, None)
        sent.set()

    reader = StreamReader(stream())
    sent.wait()
    assert to_end(reader) == RECORDS


def test_a_stream_that_is_slow_is_not_taken_for_one_that_has_ended():
    def stream():
        for record in RECORDS:
            threading.Event().wait(0.02)
            yield record
        yield None

    assert to_end(StreamReader(stream())) == RECORDS


def test_a_broken_stream_raises_at_every_poll():
    def stream():
        yield None
        raise OutageError("away")

    reader = StreamReader(stream())
    for _ in range(2):
        with pytest.raises(OutageError):
            reader.poll(60)


def test_closing_a_reader_ends_a_stream_that_waits_for_room(monkeypatch):
    monkeypatch.setattr(remote_log, "_READ_AHEAD", 1)
    full, ended = threading.Event(), threading.Event()

    def stream():
        try:
            yield RECORDS[0]
            full.set()
            yield from RECORDS[1:]
        finally:
            ended.set()

    reader = StreamReader(stream())
    full.wait()
    reader.close()
    assert ended.wait(60)
