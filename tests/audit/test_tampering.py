"""What is done to a bundle or a log after the fact."""

import random
import zipfile

import pytest

from massloop.audit import bundle
from massloop.audit.bundle import Line
from massloop.audit.verify import verify_bundle
from massloop.errors import InputError, UpgradeError
from massloop.state.events import public_key
from massloop.state.run import State
from tests.support.recorded import (
    TRUST,
    Recorded,
    approved_run,
    first,
    numbered,
    reseal,
    signed_again,
)
from tests.support.world import KEYS


@pytest.fixture
def world():
    return approved_run()


@pytest.fixture
def path(world, tmp_path):
    return world.export(tmp_path / "bundle.zip")


def holds(path):
    try:
        return verify_bundle(path, TRUST).ok
    except (InputError, UpgradeError):
        return False


def unnoticed(path, places):
    data, dice = path.read_bytes(), random.Random(0)
    assert holds(path)
    for place in places:
        flipped = data[place] ^ 1 << dice.randrange(8)
        path.write_bytes(data[:place] + bytes([flipped]) + data[place + 1 :])
        if holds(path):
            yield place


def test_an_untouched_bundle_holds_and_says_who_approved_each_generation(world, path):
    audit = verify_bundle(path, TRUST, [world.checkpoint()])
    assert (audit.ok, audit.events, audit.caveats) == (True, len(world.log), [])
    assert audit.checked == {
        "artifacts": len(world.store.held),
        "checkpoints": 2,
        "classes": 2,
        "selections": 2,
        "datasets": 1,
        "decisions": sum(bool(event.method) for event in world.accepted),
    }
    assert [(p.generation, p.approved_by) for p in audit.mandates[0].promotions] == [(1, "second")]
    assert verify_bundle(reseal(path, numbered(world.log)), TRUST).ok


def test_a_sample_of_altered_bytes_is_caught(path):
    assert not list(unnoticed(path, random.Random(1).sample(range(path.stat().st_size), 40)))


def test_every_altered_byte_of_a_small_bundles_headers_and_trailer_is_caught(tmp_path):
    world = Recorded({"a": "train"})
    grant, world.log, world.state = world.log[0], [], State(world.state.id)
    world.land(grant)
    path = world.export(tmp_path / "tiny.zip")
    start = path.read_bytes().index(b'{"sequence"')
    end = path.read_bytes().index(b'"}\n', start)
    assert not list(unnoticed(path, [*range(start + 30), *range(end - 4, path.stat().st_size)]))


@pytest.mark.parametrize("change", [lambda d: d + b"\0", lambda d: b"\0" + d, lambda d: d[:-1]])
def test_a_byte_added_or_taken_away_is_caught(path, change):
    path.write_bytes(change(path.read_bytes()))
    assert not holds(path)


def test_an_altered_event_is_named_before_the_broken_seal(world, path):
    last = len(world.log)
    data = bytearray(path.read_bytes())
    place = data.index(b'{"sequence":%d,' % last) + 60
    data[place] = ord("B" if data[place] == ord("A") else "A")  # Still base64.
    path.write_bytes(data)
    problems = verify_bundle(path, TRUST).problems
    assert [problem.sequence for problem in problems] == [last, None]
    assert "signature does not match" in problems[0].message
    assert "seal is broken" in problems[1].message


def test_a_bundle_that_was_packed_again_has_lost_its_seal(path):
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = b""
    assert first(verify_bundle(path, TRUST)) == (
        None,
        "the seal is broken: the file does not end with a checkpoint",
    )


@pytest.mark.parametrize("renumber", [False, True])
@pytest.mark.parametrize("how", ["dropped", "moved", "repeated"])
def test_an_event_out_of_place_is_named_despite_a_new_seal(world, path, how, renumber):
    lines, at = numbered(world.log), world.place("dataset_built")
    if how == "repeated":
        lines.insert(at - 1, lines[at - 2])
    else:
        taken = lines.pop(at - 1)
        lines += [taken] * (how == "moved")
    lines = numbered(line.record for line in lines) if renumber else lines
    sequence, message = first(verify_bundle(reseal(path, lines), TRUST))
    assert sequence == at
    hidden = "marked as accepted" if how == "repeated" else "is missing or out of place"
    assert (hidden if renumber else how) in message


@pytest.mark.parametrize(
    ("signer", "fields", "words"),
    [
        ("stranger", {}, "does not name its key for 'evaluator'"),
        ("optimizer", {}, "does not name its key for 'evaluator'"),
        ("optimizer", {"emitter": "optimizer"}, "the optimizer cannot report that"),
    ],
)
def test_an_event_forged_or_signed_by_the_wrong_role_is_named(world, path, signer, fields, words):
    log, at = list(world.log), world.place("verdict_reached")
    log[at - 1] = signed_again(log[at - 1], signer, **fields)
    sequence, message = first(verify_bundle(reseal(path, numbered(log)), TRUST))
    assert sequence == at
    assert words in message


def test_an_approval_that_is_used_again_is_named(world, path):
    log, at = list(world.log), world.place("change_approved", -1)
    log[at - 1] = log[world.place("change_approved") - 1]
    assert first(verify_bundle(reseal(path, numbered(log)), TRUST)) == (
        at,
        "it is marked as accepted, but that change is not waiting for an answer",
    )


def test_a_promotion_without_its_approval_is_named(world, path):
    log, at = list(world.log), world.place("change_approved", -1)
    del log[at - 1]
    assert world.accepted[at].HasField("generation_promoted")
    sequence, message = first(verify_bundle(reseal(path, numbered(log)), TRUST))
    assert sequence == at
    assert "is missing or out of place" in message


def test_an_event_cannot_be_hidden_by_marking_it_as_rejected(world, path):
    lines = [*numbered(world.log[:-1]), Line(set_aside="late", record=world.log[-1])]
    sequence, message = first(verify_bundle(reseal(path, lines), TRUST))
    assert (sequence, message) == (len(lines), "it is marked as rejected, but the rules accept it")


def test_only_a_kept_checkpoint_shows_a_log_that_was_cut_short_and_sealed_again(world, path):
    reseal(path, numbered(world.log[:-1]))
    assert verify_bundle(path, TRUST).ok
    sequence, message = first(verify_bundle(path, TRUST, [world.checkpoint()]))
    assert sequence == len(world.log)
    assert "cut short" in message


def test_only_a_kept_checkpoint_shows_a_history_that_was_rewritten_by_the_rules(world, path):
    log, at = list(world.log), world.place("verdict_reached")
    log[at - 1] = signed_again(log[at - 1], "evaluator", time_ms=1)
    assert verify_bundle(reseal(path, numbered(log)), TRUST).ok
    assert "history was rewritten" in first(verify_bundle(path, TRUST, [world.checkpoint()]))[1]


def test_a_bundle_extends_a_checkpoint_kept_halfway(tmp_path):
    world = Recorded()
    kept = world.checkpoint()
    assert world.finish().audit(tmp_path / "b.zip", kept=[kept]).ok


def test_a_checkpoint_counts_only_from_this_mandates_authority(world, path):
    other = first(verify_bundle(path, TRUST, [Recorded().checkpoint()]))
    assert "another mandate" in other[1]
    assert "not the authority" in first(verify_bundle(reseal(path, signer="executor"), TRUST))[1]


def test_another_trusted_key_is_refused(path):
    sequence, message = first(verify_bundle(path, public_key(KEYS["approver"])))
    assert sequence == 1
    assert "not the trusted key" in message


@pytest.mark.parametrize(("data", "words"), [(b"other", "is damaged"), (None, "no tombstone")])
def test_an_artifact_that_is_altered_or_removed_names_its_event(world, path, data, words):
    member = bundle.artifact_member(world.payloads("verdict_reached")[0].verdict)
    sequence, message = first(verify_bundle(reseal(path, members={member: data}), TRUST))
    assert sequence == world.place("verdict_reached")
    assert words in message


def test_a_member_that_no_event_names_is_caught(path):
    reseal(path, members={bundle.artifact_member("0" * 64): b"stowaway"})
    assert "no event accounts for" in first(verify_bundle(path, TRUST))[1]


def test_a_live_log_is_held_against_the_authoritys_checkpoint(world):
    assert world.audit_live(latest=world.checkpoint).ok
    assert "no checkpoint covers" in world.audit_live().caveats[0].message
    assert first(world.audit_live(world.log[:9], latest=world.checkpoint))[0] == 10

    log, at = list(world.log), world.place("dataset_built")
    log[at - 1] = log[at - 1].replace(b"trainer", b"trainee")
    sequence, message = first(world.audit_live(log, latest=world.checkpoint))
    assert sequence == at
    assert f"where event {at} was, is bad: its signature does not match" in message
