import asyncio

import pytest

from massloop.adapters.models.meter import Meter, ReservationError, most_input
from massloop.adapters.models.port import Reply, Request, Usage
from massloop.domain.conversation import Message
from massloop.domain.settings import TokenPrices

ASK = Request((Message(role="user", content="é" * 100),), max_tokens=1_000, seed=0)
READ = most_input(ASK)


class Greedy:
    """Reads a token a byte, and writes as much as it may, up to `longest`."""

    def __init__(self, longest=10**6):
        self.longest, self.asked = longest, []

    async def chat(self, request):
        self.asked.append(request.max_tokens)
        await asyncio.sleep(0)
        written = min(request.max_tokens, self.longest)
        finish = "stop" if written == self.longest else "length"
        return Reply(Message(role="assistant"), finish, "m", 200, written)


def calls(model, count, prices=None, **most):
    used = Usage()

    async def side_by_side():
        meter = Meter(used, **most)
        asking = (meter.chat(model, prices, ASK) for _ in range(count))
        return await asyncio.gather(*asking, return_exceptions=True)

    return asyncio.run(side_by_side()), used


def test_no_call_is_made_whose_prompt_might_not_fit():
    (refusal,), _ = calls(model := Greedy(), 1, most_tokens=READ)
    assert not model.asked
    assert refusal.input_tokens == READ > 200


def test_a_short_reply_needs_no_room_for_the_longest():
    replies, used = calls(Greedy(5), 3, most_tokens=READ + 500)
    assert [reply.finish for reply in replies] == ["stop"] * 3
    assert used.output_tokens == 15


def test_a_reply_that_only_the_reservation_cut_off_is_no_result():
    (refusal,), used = calls(Greedy(), 1, most_tokens=READ + 100)
    assert isinstance(refusal, ReservationError)
    assert (used.output_tokens, refusal.output_tokens) == (100, 400)
    assert calls(Greedy(), 1, most_tokens=READ + 1_000)[0][0].finish == "length"


@pytest.mark.parametrize("most", [900, 2_000, 3_333, 7_000])
def test_calls_side_by_side_pass_neither_limit(most):
    _, used = calls(Greedy(), 8, most_tokens=most)
    assert most / 2 < used.input_tokens + used.output_tokens <= most
    prices = TokenPrices(input=1, output=4)
    _, used = calls(Greedy(), 8, prices, most_cost=most / 1e6)
    assert most / 2 < 1e6 * prices.of(used.input_tokens, used.output_tokens) <= most
