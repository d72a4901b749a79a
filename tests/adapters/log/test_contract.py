"""What log/port.py promises, of both logs."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from massloop.adapters.log.open import open_log
from massloop.adapters.log.port import MAX_RECORD_BYTES, Record
from massloop.errors import DamagedLogError, FatalError, InputError
from tests.support.broker import new_topic


@pytest.fixture(params=["sqlite", pytest.param("kafka", marks=pytest.mark.broker)])
def address(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "home" / "log.db")
    return f"kafka://{request.getfixturevalue('broker')}/{new_topic()}"


@pytest.fixture
def log(address):
    with closing(open_log(address)) as log:
        yield log


def read_all(log, mandate=None):
    with closing(log.reader(mandate)) as reader:
        return [record for batch in iter(lambda: reader.poll(0), []) for record in batch]


def test_a_new_log_is_empty(log):
    assert read_all(log) == read_all(log, "m") == []


def test_each_mandate_keeps_its_order_and_its_reader_sees_no_other(log):
    # More mandates than partitions, so some share one.
    written = [Record(f"m{n % 9}", b"%d" % n) for n in range(36)]
    for record in written:
        log.append(record.mandate, record.data)
    by_mandate = sorted(read_all(log), key=lambda record: record.mandate)
    assert by_mandate == sorted(written, key=lambda record: record.mandate)
    for n in range(9):
        assert read_all(log, f"m{n}") == written[n::9]


def test_any_bytes_come_back_unchanged(log):
    written = [b"", b"\0", bytes(range(256)), b"same", b"same"]
    for data in written:
        log.append("sha256:é", data)
    assert read_all(log) == [Record("sha256:é", data) for data in written]


def test_a_poll_that_does_not_wait_still_returns_what_was_acknowledged(log, address):
    with closing(open_log(address)) as other, closing(other.reader("m")) as reader:
        for n in range(5):
            assert reader.poll(0) == []
            log.append("m", b"%d" % n)
            assert reader.poll(0) == [Record("m", b"%d" % n)]


def test_a_long_log_comes_in_batches_and_other_mandates_do_not_end_it_early(log):
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: log.append("m2", b"%d" % n), range(520)))
    log.append("m9", b"last")  # On Kafka, in the same partition as m2.
    with closing(log.reader("m2")) as reader:
        sizes = [len(batch) for batch in iter(lambda: reader.poll(0), [])]
    assert sum(sizes) == 520
    assert len(sizes) > 1
    assert read_all(log, "m9") == [Record("m9", b"last")]


def test_a_waiting_reader_gets_a_record_that_comes_later(log):
    with closing(log.reader()) as reader, ThreadPoolExecutor(1) as pool:
        assert reader.poll(0.05) == []
        waiting = pool.submit(reader.poll, 120)
        log.append("m", b"late")
        assert waiting.result(60) == [Record("m", b"late")]


WRITER = """
import sys
from concurrent.futures import ThreadPoolExecutor
from massloop.adapters.log.open import open_log
log = open_log(sys.argv[1])
def write(thread):
    for n in range(15):
        log.append("m", f"{sys.argv[2]}{thread} {n}".encode())
with ThreadPoolExecutor(3) as pool:
    list(pool.map(write, range(3)))
log.close()
"""


def test_many_threads_and_processes_create_and_share_one_order(address):
    with ExitStack() as stack:
        writers = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", WRITER, address, name]))
            for name in "abc"
        ]
        assert [writer.wait() for writer in writers] == [0, 0, 0]
    with closing(open_log(address)) as log:
        records = read_all(log)
        assert records == read_all(log, "m")
    by_writer = {}
    for record in records:
        writer, n = record.data.split()
        by_writer.setdefault(writer, []).append(int(n))
    assert list(by_writer.values()) == [list(range(15))] * 9


def test_the_largest_record_fits_and_a_larger_one_is_refused(log):
    log.append("m", b"x" * MAX_RECORD_BYTES)
    with pytest.raises(FatalError, match="900,001 bytes is over the log's limit"):
        log.append("m", b"x" * (MAX_RECORD_BYTES + 1))
    log.append("m", b"after")
    assert [len(record.data) for record in read_all(log)] == [MAX_RECORD_BYTES, 5]


def test_a_batch_lands_in_order_and_its_reader_knows_how_much_is_left(log):
    written = [b"%d" % n for n in range(1_200)]
    log.append("m", *written)
    with closing(log.reader("m")) as reader:
        first = reader.poll(0)
        assert reader.lag == len(written) - len(first) > 0
    assert [record.data for record in read_all(log, "m")] == written


def test_a_reader_goes_on_from_a_mark_only_in_the_log_that_holds_it(log):
    for n in range(4):
        log.append(f"m{n}", b"early")
    with closing(log.reader()) as reader:
        while reader.poll(0):
            pass
        mark = reader.mark()
    log.append("m0", b"late")
    with closing(log.reader(after=mark)) as reader:
        assert (reader.poll(0), reader.poll(0)) == ([Record("m0", b"late")], [])
    first, *others = mark.places
    for wrong in (
        replace(mark, log="another"),
        replace(mark, places=(replace(first, digest=b"other"), *others)),
        replace(mark, places=(replace(first, offset=99), *others)),
    ):
        with pytest.raises(DamagedLogError):
            log.reader(after=wrong)


def test_a_reopened_log_goes_on_where_it_was(address):
    for data in (b"one", b"two"):
        with closing(open_log(address)) as log:
            log.append("m", data)
            records = read_all(log)
    assert records == [Record("m", b"one"), Record("m", b"two")]


@pytest.mark.parametrize(
    "wrong",
    [
        "",
        "kafka://host/t",
        "kafka://host:1",
        "kafka:/host:1/t",
        "kafka://u:pw@h:1/t",
        "s3://b/log",
        "broker:9092",
        "kafka://127.0.0.1:99999/t",
    ],
)
def test_a_wrong_address_is_not_taken_for_a_file(wrong, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="kafka://HOST:PORT") as caught:
        open_log(wrong)
    assert "pw" not in str(caught.value)
    assert list(tmp_path.iterdir()) == []
