import pytest

from massloop.audit.ancestry import GRACE_MS
from massloop.audit.bundle import records_member
from massloop.audit.verify import verify_bundle
from massloop.v1.governance_pb2 import AncestorRevoked, MandateRevoked
from tests.support.recorded import TRUST, Recorded, first, members_of, reseal
from tests.support.world import named


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bundle.zip"


@pytest.fixture
def parent():
    return Recorded({"a": "train"}).finish()


def heir_of(parent, **changes):
    pin = {
        "mandate": parent.state.id,
        "run": "r",
        "generation": 1,
        "adapter": parent.run.generations[1].weights.adapter,
        "events": parent.state.sequence,
        "root": parent.state.tree.root().hex(),
    }
    return Recorded({"b": "train"}, store=parent.store, terms={"ancestor": pin | changes})


def test_a_bundle_covers_the_ancestor(parent, path):
    heir = heir_of(parent).finish()
    audit = heir.audit(path, parent, kept=[parent.checkpoint()])
    assert (audit.ok, audit.checked["datasets"]) == (True, 2)
    assert [one.mandate for one in audit.mandates] == [heir.state.id, parent.state.id]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"root": "0" * 64}, "not those that its descendant pins"),
        ({"adapter": named("other")}, "does not stand promoted"),
        ({"generation": 2}, "does not stand promoted"),
        ({"events": 1000}, "its descendant pins 1000 events"),
    ],
)
def test_a_pin_that_does_not_match_the_ancestor_is_caught(parent, path, changes, words):
    audit = heir_of(parent, **changes).audit(path, parent)
    assert words in next(p.message for p in audit.problems if p.mandate == parent.state.id)


def test_a_bundle_without_the_ancestors_records_does_not_hold(parent, path):
    heir_of(parent).export(path, parent)
    reseal(path, members={records_member(parent.state.id): None})
    assert first(verify_bundle(path, TRUST)) == (1, "the mandate's grant is missing")


def test_an_ancestors_revocation_that_was_copied_holds_and_cannot_be_cut_away(parent, path):
    heir = heir_of(parent).finish()
    parent.act(MandateRevoked())
    assert not heir.land(heir.record(AncestorRevoked(record=parent.log[-1]), run=""))
    audit = heir.audit(path, parent)
    assert (audit.ok, audit.revoked, audit.caveats) == (True, True, [])

    name = records_member(parent.state.id)
    shorter = b"".join(members_of(path)[name].splitlines(keepends=True)[:-1])
    assert first(verify_bundle(reseal(path, members={name: shorter}), TRUST)) == (
        heir.state.sequence,
        "it cites a revocation that is not in its ancestor's log",
    )


def test_a_promotion_after_an_ancestors_revocation_is_named(parent, tmp_path):
    heir = heir_of(parent)
    parent.act(MandateRevoked())
    audit = heir.audit(tmp_path / "before.zip", parent)
    assert (audit.ok, audit.revoked) == (True, True)
    assert "this log does not say so" in audit.caveats[0].message

    heir.clock = parent.clock + GRACE_MS
    sequence, message = first(heir.finish().audit(tmp_path / "after.zip", parent))
    assert sequence == heir.place("generation_promoted")
    assert "after an ancestor was revoked" in message
