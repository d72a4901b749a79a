"""A silent server is given up at the limits. A slow one, or one with a queue, is not."""

import asyncio
import threading
import time

import pytest

from massloop.adapters.models import patience
from massloop.adapters.models.patience import Patience, waiting, within
from massloop.adapters.models.server import stalls
from massloop.adapters.models.server.connection import Connection, Wait
from massloop.adapters.models.server.providers.provider import CHAT
from massloop.adapters.models.server.stalls import StalledError
from massloop.domain.settings import ModelSettings
from tests.support.openai_server import OpenAIServer

LIMIT = 3


@pytest.fixture
def talk(monkeypatch):
    """Runs `steps(ask)` against a script. Gives its result, and what was reported."""
    monkeypatch.setattr(patience, "LEAST_SECONDS", LIMIT)

    def talk(script, steps, outage_seconds=LIMIT):
        reports = []

        async def report(words):
            reports.append(words)

        async def main(url):
            connection = Connection(ModelSettings(name="scripted", url=url))

            async def ask(text, tokens=1):
                wait, messages = Wait(), [{"role": "user", "content": text}]
                body = {"model": "scripted", "messages": messages, "max_tokens": tokens}
                await connection.request(CHAT, body, wait)
                return wait.seconds

            try:
                await connection.request("/models", None, Wait())
                with waiting(Patience(outage_seconds, report=report)):
                    return await steps(ask)
            finally:
                await connection.close()

        with OpenAIServer(lambda request: script(request["messages"][0]["content"])) as server:
            return asyncio.run(main(server.url)), reports

    return talk


@pytest.fixture
def hang():
    released = threading.Event()
    yield lambda _: released.wait() and "late"
    released.set()


async def given_up(call):
    with pytest.raises(StalledError) as caught:
        await call
    return caught.value


def test_silence_is_reported_and_then_ends_at_the_outage_limit(talk, hang):
    error, (report,) = talk(hang, lambda ask: given_up(ask("a")))
    assert "has stalled" in report
    assert error.seconds >= LIMIT


def test_the_pace_of_short_replies_excuses_no_silence(talk, hang):
    async def steps(ask):
        await ask("short")
        return await given_up(ask("a", 1_000_000))

    error, _ = talk(lambda text: "ok" if text == "short" else hang(0), steps)
    assert "answered nothing" in str(error)


def test_an_episodes_time_ends_the_wait_and_the_next_attempt_goes_on_counting(talk, hang):
    async def twice(ask):
        with waiting(within(0)):
            return [await given_up(ask("a")), await given_up(ask("a"))]

    (first, second), _ = talk(hang, twice, outage_seconds=3_600)
    assert second.seconds >= first.seconds + LIMIT / 2


def test_a_request_that_is_lost_while_others_are_answered_is_given_up(talk, hang):
    error, _ = talk(lambda text: hang(0) if text == "a" else "ok", lambda ask: given_up(ask("a")))
    assert "answers others" in str(error)


def test_a_long_reply_is_waited_for_while_the_server_answers_others(talk):
    def script(text):
        time.sleep(2 * LIMIT if text == "long" else 0.05)
        return "ok"

    assert talk(script, lambda ask: ask("long", 4_000)) == (0, [])


def one_slot(seconds):
    slot = threading.Lock()

    def script(text):
        with slot:
            time.sleep(seconds.get(text, 0))
        return "ok"

    return script


def test_a_long_reply_is_seldom_looked_at_while_the_server_answers_others(monkeypatch):
    monkeypatch.setattr(stalls, "QUIET_SECONDS", 0.4)
    watch, looks = stalls.StallWatch("url", None), []
    monkeypatch.setattr(watch, "_writing_seconds", lambda chat: looks.append(chat) or (0, 0))

    async def others_are_answered():
        for _ in range(100):
            await asyncio.sleep(0.02)
            watch.heard(time.monotonic(), {})

    asyncio.run(watch.over(others_are_answered(), None))
    assert 1 < len(looks) < 20


def test_a_queue_that_moves_is_waited_for(talk):
    async def queue(ask):
        calls = []
        for _ in range(10):
            calls.append(asyncio.ensure_future(ask("a")))
            await asyncio.sleep(0.05)
        return sum(await asyncio.gather(*calls))

    assert talk(one_slot({"a": LIMIT / 5}), queue) == (0, [])


def test_a_server_with_one_slot_gets_the_time_that_its_pace_needs(talk):
    async def steps(ask):
        await ask("short")
        return await ask("long", 1_000)

    lost, reports = talk(one_slot({"short": 0.8, "long": 2 * LIMIT}), steps)
    assert (lost, reports[-1]) == (0, "")


def test_a_stall_that_passes_is_not_the_episodes_time(talk, monkeypatch):
    monkeypatch.setattr("massloop.adapters.models.server.stalls.QUIET_SECONDS", 0.3)
    lost, reports = talk(one_slot({"a": 2}), lambda ask: ask("a"), outage_seconds=600)
    assert lost > 1.5
    assert [bool(words) for words in reports] == [True, False]
