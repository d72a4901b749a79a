import asyncio
import socket
from contextlib import asynccontextmanager

import pytest

from massloop.adapters.keys import KeyFolder
from massloop.adapters.rpc import transport
from massloop.adapters.rpc.dialing import Dialer
from massloop.adapters.rpc.listening import listen_at_home, listen_for_work
from massloop.adapters.rpc.transport import UnreachableError
from massloop.admin.secrets import Secrets
from massloop.errors import OutageError
from massloop_controller import endpoint
from massloop_controller import fleet as module
from massloop_controller.fleet import Fleet
from tests.support.replicas import an_episode, answer_from, idle_replica, publish, until

AT_HOME = Dialer("token")


@pytest.fixture(autouse=True)
def _hurried(monkeypatch):
    for name in ("ASK_SECONDS", "RESOLVE_SECONDS", "DNS_LAG_SECONDS"):
        monkeypatch.setattr(module, name, 0.02)


@pytest.fixture
def hosts(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", answer_from(tmp_path / "hosts"))
    return tmp_path / "hosts"


def replica_at(address, name="one"):
    return idle_replica(listen_at_home(address, "token"), name)


@asynccontextmanager
async def watching(*targets, dialer=AT_HOME):
    fleet = Fleet(targets, dialer)
    await fleet.look_for_newcomers()
    watch = asyncio.create_task(fleet.watch())
    try:
        yield fleet
    finally:
        watch.cancel()
        await fleet.close()


def takers(fleet, service="executor"):
    return sorted(replica.replica for replica in fleet.serving(service))


def test_a_replica_that_has_left_its_name_keeps_its_work_and_gets_no_more(hosts):
    async def scenario():
        async with replica_at("127.0.0.2:0") as one:
            port = transport.split(one.address)[1]
            publish(hosts)
            async with watching(f"dns:executors.test:{port}") as fleet:
                with pytest.raises(OutageError, match=r"the name executors\.test has no address"):
                    await fleet.checkpoint("m", 0, "")
                async with replica_at(f"127.0.0.3:{port}", "two") as two:
                    publish(hosts, "127.0.0.2", "127.0.0.3")
                    await until(lambda: takers(fleet) == ["one", "two"])
                    work = asyncio.create_task(fleet.deliver(fleet.live["two"], an_episode()))
                    publish(hosts, "127.0.0.2")
                    await until(lambda: takers(fleet) == ["one"] and two.episodes)
                    assert not fleet.gone("two")
                    two.finish.set()
                    await work
                await until(lambda: fleet.gone("two"))

                hosts.unlink()
                await until(lambda: "Temporary failure" in str(fleet.problems()))
                assert takers(fleet) == ["one"]

    asyncio.run(scenario())


def test_a_frozen_replica_holds_up_no_other_and_is_taken_back_when_it_wakes(monkeypatch):
    async def scenario():
        async with (
            replica_at("127.0.0.1:0") as one,
            replica_at("127.0.0.1:0", "two") as two,
            watching(one.address, two.address) as fleet,
        ):
            stuck = asyncio.create_task(fleet.deliver(fleet.live["one"], an_episode()))
            monkeypatch.setattr(endpoint, "DESCRIBE_SECONDS", 0.3)
            one.awake.clear()
            two.finish.set()
            await fleet.deliver(fleet.live["two"], an_episode())
            await until(lambda: takers(fleet) == ["two"])
            with pytest.raises(UnreachableError, match="has stopped answering"):
                await stuck
            assert fleet.gone("one")
            one.awake.set()
            await until(lambda: takers(fleet) == ["one", "two"])

    asyncio.run(scenario())


def test_one_stall_is_one_miss_however_many_were_asking(monkeypatch):
    monkeypatch.setattr(module, "ASK_SECONDS", 3_600)

    async def scenario():
        async with replica_at("127.0.0.1:0") as one, watching(one.address) as fleet:
            monkeypatch.setattr(endpoint, "DESCRIBE_SECONDS", 0.1)
            one.awake.clear()
            await asyncio.gather(*(fleet.look_for_newcomers() for _ in range(endpoint.MISSES)))
            assert not fleet.gone("one")
            one.awake.set()

    asyncio.run(scenario())


def test_an_unknown_replica_is_searched_for_before_it_counts_as_gone(monkeypatch):
    monkeypatch.setattr(module, "ASK_SECONDS", 3_600)

    async def scenario():
        async with replica_at("127.0.0.1:0") as one, watching(one.address) as fleet:
            one.name = "restarted"
            assert not fleet.gone("restarted")
            assert not fleet.gone("never")
            await until(lambda: fleet.gone("never"))
            assert (fleet.gone("one"), fleet.gone("restarted")) == (True, False)

    asyncio.run(scenario())


@pytest.mark.parametrize("matched", [True, False])
def test_a_long_quiet_call_lasts_as_long_as_both_ends_agree_on_pings(monkeypatch, matched):
    """The real settings 600 times as fast, so the call stands for one of twenty minutes."""
    pace = ("grpc.keepalive_time_ms", "grpc.http2.min_ping_interval_without_data_ms")
    for side in ("CHANNEL_OPTIONS", "SERVER_OPTIONS")[: 1 + matched]:
        options = [(k, v // 600 if k in pace else v) for k, v in getattr(transport, side)]
        monkeypatch.setattr(transport, side, options)
    monkeypatch.setattr(module, "ASK_SECONDS", 3_600)

    async def scenario():
        async with replica_at("127.0.0.1:0") as one, watching(one.address) as fleet:
            work = asyncio.create_task(fleet.deliver(fleet.live["one"], an_episode()))
            await asyncio.wait([work], timeout=2 if matched else None)
            one.finish.set()
            return work.done(), await asyncio.gather(work, return_exceptions=True)

    cut, (outcome,) = asyncio.run(scenario())
    assert cut != matched
    assert outcome is None if matched else isinstance(outcome, OutageError)


def test_a_reply_over_4_mib_arrives():
    async def scenario():
        async with (
            replica_at("127.0.0.1:0", "x" * (5 << 20)) as one,
            watching(one.address) as fleet,
        ):
            return list(map(len, fleet.live))

    assert asyncio.run(scenario()) == [5 << 20]


def test_a_replica_counts_only_as_the_services_whose_certificates_it_has(tmp_path):
    for name in ("ours", "theirs"):
        Secrets(tmp_path / name).init()
    ours, theirs = KeyFolder(tmp_path / "ours"), KeyFolder(tmp_path / "theirs")
    both = ["executor", "authority"]

    async def scenario():
        async with (
            idle_replica(listen_for_work("127.0.0.2:0", ours, both), "true", both) as true,
            idle_replica(listen_for_work("127.0.0.3:0", ours, both[:1]), "boasts", both) as boasts,
            idle_replica(listen_for_work("127.0.0.4:0", theirs, both), "alien", both) as alien,
            watching(
                true.address, boasts.address, alien.address, dialer=Dialer(keys=ours)
            ) as fleet,
        ):
            await until(lambda: fleet.live and len(fleet.problems()) == 2)
            assert takers(fleet) == takers(fleet, "authority") == ["true"]
            assert all("has a certificate that is" in problem for problem in fleet.problems())
            true.finish.set()
            await fleet.deliver(fleet.live["true"], an_episode())

    asyncio.run(scenario())


def test_a_replica_that_has_just_started_is_not_gone_while_its_channel_backs_off(monkeypatch):
    monkeypatch.setattr(module, "ASK_SECONDS", 3_600)

    async def scenario():
        async with replica_at("127.0.0.1:0") as dead:
            address = dead.address
        async with watching(address) as fleet, replica_at(address, "new"):
            await until(lambda: fleet.gone("new") or "new" in fleet.live)
            assert not fleet.gone("new")

    asyncio.run(scenario())
