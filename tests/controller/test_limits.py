import asyncio
import threading

import grpc
import pytest

from massloop.v1 import controller_pb2 as api
from massloop_controller import limits, streams
from tests.support.controller_rig import Context, Refused, on_a_rig, until


def test_a_caller_past_its_rate_is_refused_until_it_slows_down_and_others_are_not():
    now = 0.0
    counter = limits.Limits(lambda: now)

    async def admitted(calls, host="127.0.0.1"):
        made = (counter.call(Context(f"ipv4:{host}:{port}")) for port in range(calls))
        return (await asyncio.gather(*made, return_exceptions=True)).count(None)

    assert asyncio.run(admitted(limits.BURST + 50)) == limits.BURST
    assert asyncio.run(admitted(5, "127.0.0.2")) == 5
    now += 1
    assert asyncio.run(admitted(500)) == limits.CALLS_A_SECOND


@on_a_rig
async def test_what_is_too_large_is_refused_and_nothing_is_recorded(rig):
    run = await rig.start()
    before, settings = run.state.sequence, run.settings.to_json()
    for method, request, what in (
        ("SubmitAct", api.SubmitActRequest(record=bytes(limits.BYTES["act"] + 1)), "act"),
        (
            "ResumeRun",
            api.ResumeRunRequest(run=run.id, settings_json=settings + " " * 70_000),
            "settings",
        ),
        ("PauseRun", api.PauseRunRequest(run=run.id, operator="é" * 129), "name"),
    ):
        with pytest.raises(Refused, match=f"no {what} of more than"):
            await getattr(rig.api, method)(request, Context())
    assert run.state.sequence == before


@on_a_rig
async def test_an_upload_ends_as_soon_as_it_is_known_to_be_too_large_or_stalled(rig):
    rig.patch(limits, "BYTES", limits.BYTES | {"artifact": 100})
    rig.patch(streams, "PART_SECONDS", 0.2)
    sent = []

    async def upload(size, chunks, then=None):
        async def parts():
            yield api.PutArtifactRequest(size=size)
            for _ in range(chunks):
                sent.append(1)
                yield api.PutArtifactRequest(chunk=bytes(50))
            if then:
                await then.wait()

        sent.clear()
        return await rig.api.PutArtifact(parts(), Context())

    for size, parts_read in ((101, 0), (0, 3)):
        with pytest.raises(Refused, match="no artifact of more than 100 bytes"):
            await upload(size, 1_000)
        assert len(sent) == parts_read
    with pytest.raises(Refused, match="stalled"):
        await upload(100, 1, asyncio.Event())
    assert not list(rig.home.artifacts().listing())
    assert rig.home.artifacts().get((await upload(100, 2)).digest) == bytes(100)


@on_a_rig
async def test_followers_that_stop_reading_hold_nobody_up_and_are_bounded(rig):
    rig.patch(limits, "STREAMS_EACH", 10)
    rig.patch(limits, "STREAMS_IN_ALL", 12)
    run, threads = await rig.start(tasks=8), set(threading.enumerate())
    ours = len(rig.log.readers)

    async def follow(host):
        request = api.ReadLogRequest(mandate=run.state.id, follow=True)
        stream = rig.api.ReadLog(request, Context(f"ipv4:{host}:1"))
        await anext(stream)
        return stream

    stalled = [await follow("127.0.0.2") for _ in range(10)]
    with pytest.raises(Refused, match="10 log streams from one caller") as refusal:
        await follow("127.0.0.2")
    assert refusal.value.args[0] == grpc.StatusCode.RESOURCE_EXHAUSTED
    stalled += [await follow("127.0.0.3") for _ in range(2)]
    with pytest.raises(Refused, match="12 log streams in all"):
        await follow("127.0.0.3")

    rig.add("x")
    await until(lambda: run.completed)
    readers = rig.log.readers[ours:]
    assert [reader.polls for reader in readers] == [1] * 12
    added = [one for one in set(threading.enumerate()) - threads if "stream" in one.name]
    assert 0 < len(added) <= streams.THREADS

    slow = [await anext(stalled[0]) for _ in range(run.state.sequence - 1)]
    assert len({reply.record for reply in slow}) == run.state.sequence - 1
    for stream in stalled:
        await stream.aclose()
    await until(lambda: all(reader.closed for reader in readers))
    await (await follow("127.0.0.2")).aclose()


@on_a_rig
async def test_a_follower_of_every_mandate_is_told_each_time_that_it_has_caught_up(rig):
    stream = rig.api.ReadLog(api.ReadLogRequest(follow=True), Context())
    assert await anext(stream) == api.ReadLogResponse()
    runs = [await rig.start(), await rig.start()]
    mandates = []
    while mandate := (await anext(stream)).mandate:
        mandates.append(mandate)
    assert list(dict.fromkeys(mandates)) == [run.state.id for run in runs]
    assert all(mandates.count(run.state.id) >= 2 for run in runs)
    await stream.aclose()
