import asyncio

import pytest

from massloop.adapters.artifacts.key_value import KeyValueStore
from massloop.adapters.cluster.objects import Object
from massloop.errors import FatalError, MassloopError, UpgradeError
from massloop_trainer import pod
from massloop_trainer.cluster.diagnosis import failure
from massloop_trainer.request import Mailbox, Notes, TrainingRequest

DIGEST = "sha256:" + "0" * 64


@pytest.fixture
def mailbox(tmp_path):
    mailbox = Mailbox(KeyValueStore.in_folder(tmp_path), "key")
    fields = {"base": "tiny", "revision": None, "seed": 1, "parent": "", "merge": False}
    mailbox.put_request(TrainingRequest(training={}, dataset=DIGEST, **fields))
    return mailbox


def run(mailbox):
    asyncio.run(pod.run(mailbox, None, None, 1))


@pytest.mark.parametrize("kind", [FatalError, MassloopError])
def test_a_failure_reaches_the_trainer_as_the_kind_that_it_was(mailbox, monkeypatch, kind):
    async def fail(*_):
        raise kind("the loss is nan")

    monkeypatch.setattr(pod, "carry_out", fail)
    with pytest.raises(kind):
        run(mailbox)
    error = failure(Object(metadata={}), [], mailbox.notes().failure)
    assert (type(error), str(error)) == (kind, "the loss is nan")


def test_evictions_that_allow_no_checkpoint_come_to_an_end(mailbox):
    mailbox.put_notes(Notes(starts=pod.MAX_STARTS))
    with pytest.raises(FatalError, match="evicted 10 times"):
        run(mailbox)


def test_training_stops_when_its_lease_is_ended(mailbox, monkeypatch):
    async def endless(*_):
        await asyncio.sleep(0.1)
        mailbox.end_lease()
        await asyncio.Event().wait()

    mailbox.put_lease(b"1")
    monkeypatch.setattr(pod, "carry_out", endless)
    monkeypatch.setattr(pod, "LOOK_SECONDS", 0.01)
    run(mailbox)
    assert (mailbox.lease(), mailbox.notes()) == (None, Notes(starts=1))


def test_a_pod_with_another_store_or_an_older_release_says_so(mailbox):
    mailbox.key_values.put("key.order.json", b'{"format": 2}')
    with pytest.raises(UpgradeError):
        run(mailbox)
    mailbox.clear()
    with pytest.raises(FatalError, match="same MASSLOOP_ARTIFACTS"):
        run(mailbox)
