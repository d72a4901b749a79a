import random
import tracemalloc
import warnings
import zipfile

import pytest

from massloop.audit import bundle
from massloop.audit.checkpoints import read_checkpoint, sign_checkpoint
from massloop.audit.export import export_bundle
from massloop.audit.verify import verify_bundle
from massloop.errors import FatalError, InputError, UpgradeError
from massloop.state.events import sign
from massloop.v1.events_pb2 import Event
from massloop.v1.results_pb2 import AdapterTrained
from tests.support.recorded import TRUST, Recorded, approved_run, reseal
from tests.support.world import KEYS

MANIFEST = (bundle.MANIFEST, bundle.Manifest(mandate="a" * 64, without_bulk=False).to_json())
RECORDS, ARTIFACT = bundle.records_member("a" * 64), bundle.artifact_member("b" * 64)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bundle.zip"


def refused(path, words):
    with pytest.raises(InputError, match=words):
        verify_bundle(path, TRUST)


@pytest.mark.parametrize(
    ("members", "words"),
    [
        (lambda: [], "no bundle.json"),
        (lambda: [(bundle.MANIFEST, "[")], "not a manifest"),
        (lambda: [(*MANIFEST, zipfile.ZIP_BZIP2)], "neither stored nor deflated"),
        (lambda: [MANIFEST, ("../../escape", "")], "a member named '../../escape'"),
        (lambda: [MANIFEST, MANIFEST], "bundle.json twice"),
        (lambda: [MANIFEST, (ARTIFACT, "", zipfile.ZIP_BZIP2)], "neither stored nor deflated"),
        (lambda: [MANIFEST, (ARTIFACT, bytes(20 << 20), zipfile.ZIP_DEFLATED)], "100 times"),
        (lambda: [MANIFEST, (RECORDS, "not json\n")], "line 1 of records/"),
        (lambda: [MANIFEST, (RECORDS, '{"record": "%s"}' % ("A" * (5 << 20)))], "line 1 of"),
    ],
)
def test_a_malformed_or_oversize_bundle_is_refused(path, members, words):
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(path, "w") as archive:
        for member in members():
            archive.writestr(*member)
    refused(path, words)
    assert list(path.parent.iterdir()) == [path]


def test_what_is_no_zip_is_refused(path):
    refused(path, "is not a file")
    for data in (b"", b"PK\x03\x04 and then text"):
        path.write_bytes(data)
        refused(path, "not a zip file")


def test_too_many_members_are_neither_read_nor_written(path, monkeypatch):
    approved_run().export(path)
    monkeypatch.setattr(bundle, "MAX_MEMBERS", 10)
    refused(path, "over 10 members")
    with pytest.raises(InputError, match="try --without-bulk"):
        approved_run().export(path.with_name("other.zip"))
    assert list(path.parent.iterdir()) == [path]


def test_a_document_too_large_to_hold_is_refused(path, monkeypatch):
    world = approved_run()
    member = bundle.artifact_member(world.state.terms.tasks[0].workflow)
    reseal(world.export(path), members={member: bytes((1 << 20) + 1)})
    monkeypatch.setattr(bundle, "MAX_READ_BYTES", 1 << 20)
    refused(path, "is over 1 MiB")


def test_large_and_empty_looking_artifacts_are_exported_and_verified_in_little_memory(path):
    def weigh_down(world, work, result):
        if isinstance(result, AdapterTrained):
            zeros = {f"zeros-{n}": bytes((7 << 20) + n) for n in range(4)}
            result.adapter = world.store.tree({**zeros, "big": random.Random(0).randbytes(9 << 20)})

    Recorded(twist=weigh_down).finish().export(path)
    tracemalloc.start()
    try:
        assert verify_bundle(path, TRUST).ok
        assert tracemalloc.get_traced_memory()[1] < 6 << 20
    finally:
        tracemalloc.stop()


def test_an_export_replaces_no_file(path):
    path.write_text("mine")
    with pytest.raises(InputError, match="exists"):
        approved_run().export(path)
    assert path.read_text() == "mine"


def test_a_log_shorter_than_the_authority_knows_is_not_exported(path):
    world = approved_run()

    def seal(mandate, events, subject):
        return sign_checkpoint(KEYS["authority"], mandate, world.state.tree, 0, subject)

    with pytest.raises(FatalError, match="shortened or rewritten"):
        export_bundle(lambda _: world.log[:-1], world.store, seal, world.state.id, path)
    assert not list(path.parent.iterdir())


def test_a_kept_checkpoint_must_be_one_and_nothing_more(path):
    world = approved_run()
    for data in (b"", world.log[1], world.checkpoint() + b"\x20\x01"):
        path.write_bytes(data)
        with pytest.raises(InputError, match="Give a file that audit checkpoint wrote"):
            read_checkpoint(path)


def test_a_later_format_asks_for_an_upgrade_whatever_its_members(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(bundle.MANIFEST, '{"format": 2}')
        archive.writestr("index/new", "", zipfile.ZIP_BZIP2)
    with pytest.raises(UpgradeError, match="later format"):
        verify_bundle(path, TRUST)


def test_a_later_releases_checkpoint_is_not_called_damaged(path):
    path.write_bytes(sign(Event(format=2), KEYS["authority"]))
    with pytest.raises(UpgradeError, match=r"upgrade massloop$"):
        read_checkpoint(path)


def test_a_later_releases_artifact_is_not_called_unreadable(path):
    def twist(world, work, result):
        if work.HasField("training"):
            result.adapter = world.store.put(b'{"format": 2}')

    (problem,) = Recorded(twist=twist).finish().audit(path).problems
    assert problem.message.endswith("has a later format; upgrade massloop")
