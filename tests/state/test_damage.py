"""A log that is not as it was written is an error that names its first bad record."""

from functools import cache

import pytest

from massloop.errors import DamagedLogError
from massloop.state.ledger import Ledger, TreeHead
from tests.support.world import World, task


@cache
def written():
    return World([task("a"), task("h", "holdout")], generations=1).finish()


def read(records, checkpoint=None):
    ledger, mandate = Ledger(lambda _: records), written().state.id
    if checkpoint:
        ledger.expect(mandate, checkpoint)
    return list(ledger.read(mandate))


def flipped(record):
    return record[:-40] + bytes([record[-40] ^ 1]) + record[-39:]


def test_each_record_that_is_altered_is_named():
    log, head = written().log, TreeHead.of(written().state)
    for place, record in enumerate(log):
        with pytest.raises(DamagedLogError, match=f"record {place + 1}, where event {place + 1} "):
            read([*log[:place], flipped(record), *log[place + 1 :]], head)


@pytest.mark.parametrize("alter", [lambda record: [flipped(record)], lambda record: []])
def test_a_later_decision_shows_the_loss_with_no_checkpoint(alter):
    log = written().log
    for place in range(1, len(log) - 1):
        with pytest.raises(DamagedLogError, match="is damaged"):
            read([*log[:place], *alter(log[place]), *log[place + 1 :]])


def test_a_lost_tail_shows_against_a_checkpoint():
    log = written().log
    with pytest.raises(
        DamagedLogError, match=f"has {len(log) - 3} events, and once had {len(log)}"
    ):
        read(log[:-3], TreeHead.of(written().state))


def test_a_record_that_a_stranger_adds_is_no_damage():
    log, head = written().log, TreeHead.of(written().state)
    noisy = [each for record in log for each in (flipped(record), record, record)]
    assert [record for _, record in read(noisy, head)] == log
