import os
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from massloop.adapters.log.sqlite.log import SqliteLog
from massloop.errors import FatalError, OutageError, UpgradeError


@pytest.fixture
def path(tmp_path):
    with closing(SqliteLog(tmp_path / "log.db")) as log:
        log.append("m", b"first")
    return tmp_path / "log.db"


def contents(path):
    with closing(SqliteLog(path)) as log, closing(log.reader()) as reader:
        return [record.data for batch in iter(lambda: reader.poll(0), []) for record in batch]


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


def test_a_log_in_a_read_only_folder_is_read_and_so_is_what_a_writer_adds_later(path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    with closing(SqliteLog(path)) as log, closing(log.reader()) as reader:
        assert [record.data for record in reader.poll(0)] == [b"first"]
        assert list(path.parent.iterdir()) == [path]
        with pytest.raises(FatalError, match="its folder can be written"):
            log.append("m", b"refused")
        execute(path, "INSERT INTO records (mandate, data) VALUES ('m', x'01')")
        assert [record.data for record in reader.poll(0)] == [b"\1"]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE records SET data = x'00'",
        "DELETE FROM records",
        "INSERT OR REPLACE INTO records VALUES (1, 'm', x'00')",
    ],
)
def test_records_cannot_be_changed(path, statement):
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        execute(path, statement)
    assert contents(path) == [b"first"]


def test_a_later_format_asks_for_an_upgrade(path):
    execute(path, "PRAGMA user_version = 2")
    with pytest.raises(UpgradeError, match="has format 2"):
        SqliteLog(path)


def test_another_programs_database_is_left_untouched(tmp_path):
    execute(tmp_path / "other.db", "CREATE TABLE t (x)")
    before = (tmp_path / "other.db").read_bytes()
    with pytest.raises(FatalError, match="another program's database"):
        SqliteLog(tmp_path / "other.db")
    assert (tmp_path / "other.db").read_bytes() == before


@pytest.mark.parametrize("kept", [0, 4096])
def test_a_damaged_file_is_named(path, kept):
    data = path.read_bytes()
    path.write_bytes(data[:kept] + b"\xff" * (len(data) - kept))
    with pytest.raises(FatalError, match=r"log\.db is damaged"):
        contents(path)


def test_a_folder_in_the_files_place_is_named(tmp_path):
    with pytest.raises(FatalError, match=f"{tmp_path} cannot be used"):
        SqliteLog(tmp_path)


def test_a_full_disk_is_named_and_loses_nothing(path):
    with closing(SqliteLog(path)) as log:
        # SQLite reports this limit with the code that it gives a full disk.
        log._db.execute("PRAGMA max_page_count = 1")
        with pytest.raises(FatalError, match=r"disk that holds the event log .*log\.db is full"):
            log.append("m", b"x" * 100_000)
        log._db.execute("PRAGMA max_page_count = 1000")
        log.append("m", b"after")
    assert contents(path) == [b"first", b"after"]


def append_together(log, records):
    """Every thread is waiting before the first may write."""
    with ThreadPoolExecutor(len(records)) as pool, log._lock:
        calls = [pool.submit(log.append, "m", record) for record in records]
        deadline = time.monotonic() + 60
        while len(log._waiting) < len(records) and time.monotonic() < deadline:
            time.sleep(0.001)
    return [call.exception() for call in calls]


def test_threads_that_wait_share_one_commit(path):
    records, statements = [b"%d" % number for number in range(8)], []
    with closing(SqliteLog(path)) as log:
        log._db.set_trace_callback(statements.append)
        assert not any(append_together(log, records))
    assert statements.count("COMMIT") == 1
    assert sorted(contents(path)[1:]) == records


def test_a_shared_commit_that_fails_acknowledges_only_what_is_written(path):
    records = [b"a", b"x" * 100_000, b"b", b"c"]
    with closing(SqliteLog(path)) as log:
        log._db.execute("PRAGMA max_page_count = 1")
        errors = append_together(log, records)
    assert isinstance(errors[1], FatalError)
    written = [record for record, error in zip(records, errors, strict=True) if not error]
    assert sorted(contents(path)[1:]) == written


def test_a_lock_held_too_long_is_an_outage(path, monkeypatch):
    monkeypatch.setattr("massloop.adapters.log.sqlite.file.BUSY_SECONDS", 0.01)
    with closing(SqliteLog(path)) as log, closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(OutageError, match="locked"):
            log.append("m", b"x")


def test_a_reader_in_this_process_is_woken_without_polling(path, monkeypatch):
    monkeypatch.setattr("massloop.adapters.log.sqlite.reader.POLL_SECONDS", 1_000)
    with (
        closing(SqliteLog(path)) as log,
        closing(SqliteLog(path)) as other,
        closing(other.reader("n")) as reader,
        ThreadPoolExecutor(1) as pool,
    ):
        waiting = pool.submit(reader.poll, 120)
        with pytest.raises(TimeoutError):
            waiting.result(0.1)
        log.append("n", b"x")
        assert len(waiting.result(60)) == 1


def test_an_append_outlives_its_process_and_reaches_a_reader_in_another(path):
    script = (
        "import os, sys; from massloop.adapters.log.open import open_log; "
        "open_log(sys.argv[1]).append('n', b'last'); os.kill(os.getpid(), 9)"
    )
    with closing(SqliteLog(path)) as log, closing(log.reader("n")) as reader:
        with subprocess.Popen([sys.executable, "-c", script, path]) as writer:
            assert [record.data for record in reader.poll(120)] == [b"last"]
        assert writer.returncode == -9
    assert contents(path) == [b"first", b"last"]


def test_a_file_that_is_replaced_under_its_reader_is_noticed(path):
    with closing(SqliteLog(path)) as log, closing(log.reader()) as reader:
        assert reader.poll(0)
        path.with_name("copy").write_bytes(path.read_bytes())
        path.with_name("copy").replace(path)
        with pytest.raises(FatalError, match="removed or replaced"):
            reader.poll(0)
