"""Logs that the state accepts, and that an audit must look into further."""

import pytest

from massloop.audit.verify import verify_bundle
from massloop.domain.dataset import Source
from massloop.state.events import public_key
from massloop.v1 import governance_pb2 as governance
from massloop.v1 import results_pb2 as results
from tests.support.recorded import TRUST, Recorded, first, numbered, reseal
from tests.support.world import KEYS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bundle.zip"


def on(kind, change):
    def twist(world, work, result):
        if isinstance(result, kind):
            change(world, result)

    return twist


def train_on_the_worst(world, ranked):
    ranked.train[0] = ranked.standings[-1].episode
    del ranked.validation[:]


def skip_a_pair(world, chosen):
    chosen.pairs.pop()


def call_it_wording(world, classified):
    classified.change_class = governance.CHANGE_CLASS_WITHIN_MANDATE


def leak(world, built):
    held_out = world.run.generations[0].task_states["h"].measured.episode.trajectory
    disguised = Source(task_id="a", split="train", trajectory=held_out)
    built.dataset = world.dataset([*world.sources(), disguised])


def leave_one_out(world, built):
    built.dataset = world.dataset(world.sources()[1:])


def name_no_tree(world, built):
    built.dataset = world.store.put(b"[]")


@pytest.mark.parametrize(
    ("kind", "change", "event", "words"),
    [
        (results.EpisodesRanked, train_on_the_worst, "episodes_ranked", "ranking is rightly"),
        (results.PairsChosen, skip_a_pair, "pairs_chosen", "choice of pairs is rightly"),
        (governance.ChangeClassified, call_it_wording, "change_classified", "give scope_affecting"),
        (results.DatasetBuilt, leak, "dataset_built", "g0/h/holdout, an episode of a holdout"),
        (results.DatasetBuilt, leave_one_out, "dataset_built", "lacks 1 that they did"),
        (results.DatasetBuilt, name_no_tree, "dataset_built", "not what it should be"),
    ],
)
def test_a_result_that_is_rightly_signed_and_wrong_is_named(path, kind, change, event, words):
    world = Recorded(twist=on(kind, change)).finish()
    assert world.run.completed
    for audit in (world.audit(path, without_bulk=True), world.audit_live()):
        sequence, message = first(audit)
        assert sequence == world.place(event)
        assert words in message


def test_a_class_may_be_summed_up_in_other_words(path):
    reword = on(governance.ChangeClassified, lambda _, found: setattr(found, "summary", "other"))
    assert Recorded(twist=reword).finish().audit(path).ok


def test_what_a_key_signed_since_it_is_distrusted_is_named(path):
    world = Recorded().finish()
    services = world.state.terms.services | {"evaluator": public_key(KEYS["stranger"])}
    second = world.place("verdict_reached", 1)
    entry = {"key": public_key(KEYS["evaluator"]), "since": world.place("verdict_reached") + 1}
    assert not world.amend(services=services, distrusted=[entry])
    sequence, message = first(world.audit(path))
    assert sequence == second
    assert "distrusted" in message


def test_a_key_that_was_replaced_in_time_spoils_nothing_but_cannot_seal(path):
    world = Recorded().finish()
    world.export(path)
    services = world.state.terms.services | {"authority": public_key(KEYS["stranger"])}
    entry = {"key": public_key(KEYS["authority"]), "since": world.state.sequence + 1}
    assert not world.amend(services=services, distrusted=[entry])
    assert verify_bundle(reseal(path, numbered(world.log), signer="stranger"), TRUST).ok
    assert "no longer the authority's" in first(verify_bundle(reseal(path), TRUST))[1]


def test_the_founder_stays_the_key_to_trust_when_the_principal_changes(path):
    world = Recorded()
    assert not world.amend(principal=public_key(KEYS["stranger"]))
    assert world.audit(path).ok
    assert not verify_bundle(path, public_key(KEYS["stranger"])).ok


def test_a_fork_a_set_aside_record_and_a_revocation_are_all_accounted_for(path):
    world = Recorded().finish()
    assert not world.fork("f", world.place("pairs_chosen"), seed=7)
    assert world.finish().land(b"\xff") == "it is not an event"
    assert not world.act(governance.MandateRevoked())
    audit = world.audit(path)
    assert (audit.ok, audit.revoked, audit.set_aside) == (True, True, {"it is not an event": 1})
    assert (audit.events, audit.checked["datasets"]) == (len(world.log) - 1, 2)


def test_without_bulk_every_decision_is_still_recomputed(path):
    world = Recorded().finish()
    audit = world.audit(path, without_bulk=True)
    episodes = len(world.payloads("episode_finished"))
    assert (audit.ok, audit.without_bulk, audit.caveats) == (True, True, [])
    assert audit.left_out == {"trajectory": episodes, "workspace": episodes, "adapter": 1}
    assert audit.checked["artifacts"] == len(world.store.held) - 3 * episodes - 2


def test_an_erased_artifact_stays_out_and_what_it_hides_is_said(path):
    world = Recorded().finish()
    secret = world.payloads("workflow_proposed")[-1].workflow
    assert not world.act(governance.ArtifactErased(digest=secret))
    audit = world.audit(path)
    assert (audit.ok, audit.erased) == (True, [secret])
    assert [caveat.sequence for caveat in audit.caveats] == [world.place("change_classified", -1)]


def test_a_dataset_that_was_cleaned_away_is_left_out_but_a_verdict_is_missed(tmp_path):
    world = Recorded().finish()
    del world.store.held[world.payloads("dataset_built")[0].dataset]
    audit = world.audit(tmp_path / "clean.zip")
    assert (audit.ok, audit.left_out, audit.checked["datasets"]) == (True, {"dataset": 1}, 0)
    assert [caveat.sequence for caveat in audit.caveats] == [world.place("dataset_built")]

    del world.store.held[world.payloads("verdict_reached")[0].verdict]
    assert world.audit(tmp_path / "lost.zip").problems == world.exported.missing != []
