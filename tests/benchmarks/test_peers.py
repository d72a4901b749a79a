import asyncio
import sqlite3

import pytest

from benchmarks.peers.metrics import token_f1
from benchmarks.peers.server import Meter, Turns
from benchmarks.peers.table import table
from benchmarks.peers.trial import Result
from massloop.adapters.models.port import Reply
from massloop.domain.conversation import Message

QUESTION = {"messages": [{"role": "user", "content": "Why?"}], "max_tokens": 8}


class SaysItsSeed:
    calls = 0

    async def chat(self, request):
        self.calls += 1
        return Reply(Message(role="assistant", content=str(request.seed)), "stop", "fake", 10, 3)


def said(meter, account, **options):
    completion = asyncio.run(meter.chat(account, QUESTION | options))
    return completion["choices"][0]["message"]["content"]


@pytest.fixture
def meter():
    database = sqlite3.connect(":memory:", isolation_level=None)
    yield Meter(SaysItsSeed(), database)
    database.close()


def test_a_greedy_reply_is_computed_once_and_billed_each_time(meter):
    for seed, account in enumerate("aab"):
        said(meter, account, temperature=0, seed=seed)
    assert (meter.model.calls, meter.spent("a"), meter.spent("b")) == (1, 26, 13)


def test_a_search_that_starts_over_meets_the_same_draws(meter):
    first = [said(meter, "a"), said(meter, "a")]
    meter.clear("a")
    assert [said(meter, "a"), said(meter, "a")] == first
    assert (len(set(first)), meter.model.calls, meter.spent("a")) == (2, 2, 26)


def test_a_lone_call_does_not_wait_behind_a_batch():
    turns, order = Turns(2), []

    async def call(account):
        async with turns.taken(account):
            order.append(account)
            await asyncio.sleep(0)

    async def calls():
        await asyncio.gather(*map(call, "aaaab"))

    asyncio.run(calls())
    assert "".join(order) == "aabaa"


@pytest.mark.parametrize(
    ("reply", "score"), [("The Denver Broncos.", 1), ("Broncos", 2 / 3), ("Panthers", 0), ("", 0)]
)
def test_f1_is_of_words_without_articles_and_punctuation(reply, score):
    assert token_f1(reply, "Denver Broncos") == pytest.approx(score)


def test_a_lead_is_paired_by_row_on_the_seeds_that_both_have(tmp_path):
    (tmp_path / "test").mkdir()
    same = {"task": "t", "split": "test", "model": "m", "budget": 9, "settings": {}, "replies": []}
    for system, seed, right in (("massloop", 1, 75), ("gepa", 1, 50), ("gepa", 2, 0)):
        scores = [row < right for row in range(100)]
        result = Result(
            system=system, seed=seed, scores=scores, search_tokens=seed, tokens_per_call=5, **same
        )
        (tmp_path / "test" / f"{system}-{seed}.json").write_text(result.model_dump_json())
    gepa = table(tmp_path, "test").splitlines()[2].split(" | ")
    assert (gepa[2][:3], gepa[3], gepa[4][:8]) == ("25 ", "50, 0", "+25 (+16")
