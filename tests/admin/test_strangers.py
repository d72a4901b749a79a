"""A stranger's grant on the log. It names the owner's own services' keys, as anyone can."""

import asyncio
import shutil
from contextlib import closing
from unittest.mock import patch

import pytest

from massloop import Client
from massloop.adapters.keys import public_line
from massloop.adapters.log import replay
from massloop.adapters.log.follower import Follower
from massloop.adapters.log.snapshots import Snapshots
from massloop.state.events import public_key
from massloop.v1.governance_pb2 import ArtifactErased
from massloop_authority.notary import Notary
from tests.support.broker import kafka_broker, new_topic
from tests.support.browsing import browsing, text_of
from tests.support.openai_server import OpenAIServer
from tests.support.project import Cli, capable_model, write_project
from tests.support.stored_world import StoredWorld, intrude
from tests.support.world import KEYS, World

STRANGER = public_key(KEYS["stranger"])


@pytest.fixture
def world(tmp_path):
    """As 0.1.0 left a written mandate: with a checkpoint, and its principal's key elsewhere."""
    world = StoredWorld(tmp_path, generations=1).finish()
    world.saved()
    with closing(world.home.open_log()) as log:
        checkpoints = world.home.key_values("checkpoints", sealed=True)
        asyncio.run(Notary(log, KEYS["authority"], checkpoints).settle())
    return world


def append_strangers(log, *erased):
    with patch.dict(KEYS, principal=KEYS["stranger"]):
        other = World()
        for digest in erased:
            assert not other.act(ArtifactErased(digest=digest))
    log.append(other.state.id, *other.log)
    return other


def test_it_reaches_no_command(world, tmp_path):
    client, episode = Client(world.home.path), world.payloads("episode_finished")[0].episode
    before = client.clean(dry_run=True).removed
    intrude(world.home, episode)
    assert [one.mandate for one in client.mandates()] == [world.state.id]
    assert client.clean(dry_run=True).removed == before
    made = client.backup(tmp_path / "backup")
    assert (made.mandates, made.strangers, made.problems) == (1, 1, [])
    assert Client(tmp_path / "new").restore(tmp_path / "backup").lost == []
    assert list((tmp_path / "new/artifacts").rglob(f"*{episode[-32:]}"))
    for _ in ("replayed", "from its saved index"):
        with browsing(world.home.path) as browser:
            assert "Not shown: 1 mandate" in text_of(browser.get("/"))
            view = browser.console.follower.view
            assert (list(view.mandates), view.erased) == ([world.state.id], set())
            assert list(browser.console.follower._index.catalog.mandates) == [world.state.id]


@pytest.mark.parametrize("live", [False, True])
def test_a_service_keeps_nothing_of_it_and_signs_no_checkpoint_for_it(world, live):
    checkpoints = world.home.key_values("checkpoints", sealed=True)

    async def follow(log):
        notary = Notary(log, KEYS["authority"], checkpoints, None, world.home.principals())
        if live:
            await notary.settle()
        append_strangers(log)
        await notary.settle()
        return notary

    with closing(world.home.open_log()) as log:
        notary = asyncio.run(follow(log))
    assert [*notary._ledger.states] == [one.name for one in checkpoints.list()] == [world.state.id]


def test_a_principal_that_is_accepted_later_is_read_whole_past_every_cache(world, monkeypatch):
    monkeypatch.setattr(replay, "SNAPSHOT_RECORDS", 1)
    snapshots = Snapshots(world.home.key_values("snapshots"), "controller", KEYS["controller"])

    def read(log):
        follower = Follower(log, snapshots, principals=world.home.principals())
        asyncio.run(follower.catch_up())
        with browsing(world.home.path) as browser:
            return len(follower.ledger.states), len(browser.console.follower.view.mandates)

    with closing(world.home.open_log()) as log:
        append_strangers(log)
        assert read(log) == (1, 1)
        assert snapshots.load().mark
        world.home.principals().add([STRANGER])
        assert read(log) == (2, 2)


def test_an_earlier_backup_that_holds_it_still_takes_more(world, tmp_path):
    client, key = Client(world.home.path), tmp_path / "stranger.pub"
    key.write_bytes(public_line(KEYS["stranger"]))
    intrude(world.home)
    assert client.backup(tmp_path / "backup", trust=key).mandates == 2
    again = client.backup(tmp_path / "backup")
    assert (again.mandates, again.problems) == (2, [])


@pytest.fixture
def unlisted(world):
    """The owner's mandate has lost its checkpoint, in a home that knows of another principal."""
    shutil.rmtree(world.home.path / "checkpoints")
    world.home.principals().add([STRANGER])
    intrude(world.home)
    return world


def test_a_home_opens_whatever_its_own_controller_has_run(unlisted):
    (unlisted.home.folder("keys") / "controller.pub").write_bytes(public_line(KEYS["controller"]))
    assert Client(unlisted.home.path).status("r").status == "completed"


def test_a_clean_up_removes_nothing_of_a_mandate_that_it_passes_over(world, monkeypatch):
    monkeypatch.setattr("massloop.admin.clean.GRACE_SECONDS", -60)
    client = Client(world.home.path)
    client.clean()
    needed, orphan = set(world.store.listing()), world.store.put(b"dead attempt")
    world.home.key_values("checkpoints", sealed=True).delete(world.state.id)
    world.home.principals().add([STRANGER])
    with closing(world.home.open_log()) as log:
        other = append_strangers(log)
        for task in other.state.terms.tasks:
            assert not other.act(ArtifactErased(digest=task.task), signer="stranger")
            log.append(other.state.id, other.log[-1])
        checkpoints = world.home.key_values("checkpoints", sealed=True)
        asyncio.run(
            Notary(log, KEYS["authority"], checkpoints, None, world.home.principals()).settle()
        )
    assert [one.mandate for one in client.mandates()] == [other.state.id]
    client.clean()
    assert (set(world.store.listing()), world.store.has(orphan)) == (needed, False)


@pytest.mark.broker
def test_on_a_topic_a_users_written_mandate_opens_and_a_strangers_does_not(tmp_path, monkeypatch):
    with kafka_broker() as address, OpenAIServer(capable_model) as model:
        monkeypatch.setenv("MASSLOOP_LOG", topic := f"kafka://{address}/{new_topic()}")
        cli, client = Cli(tmp_path, MASSLOOP_LOG=topic), Client(tmp_path / ".massloop")
        config = write_project(tmp_path, model.url, generations=1, search={"iterations": 0})
        (tmp_path / "mandate.yaml").write_text("gate: before_trial")
        client.keygen(tmp_path / "boss")
        client.grant(config, key=tmp_path / "boss")
        with closing(client._home.open_log()) as log:
            theirs = append_strangers(log).state.id
        run = cli.json("run", config)
        assert [one.run for one in client.runs()] == [run["run"]]
        assert cli.json("backup", "saved")["strangers"] == 1
        assert cli.json("clean")["kept"] > 0
        with cli.serving("all") as server, browsing(tmp_path / ".massloop", server.address) as seen:
            assert list(seen.console.follower.view.mandates) == [run["mandate"]]
        assert not (tmp_path / ".massloop/checkpoints" / theirs).exists()
