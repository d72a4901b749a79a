"""Plain questions unrelated to the suite, to show what training makes a model forget."""

import asyncio
import re

from massloop.adapters.home import Home
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.models.port import Request
from massloop.domain.conversation import Message
from massloop.domain.settings import ModelSettings

_KINDS = {
    "What is the capital of {}?": "France=Paris Japan=Tokyo Italy=Rome Spain=Madrid Egypt=Cairo "
    "Germany=Berlin Russia=Moscow China=Beijing",
    "What is the opposite of {}?": "hot=cold up=down fast=slow day=night wet=dry early=late "
    "rich=poor open=closed",
    "What is the plural of {}?": "child=children foot=feet tooth=teeth man=men knife=knives "
    "box=boxes woman=women leaf=leaves",
    "What is {}?": "2+3=5 4+4=8 7+2=9 6+5=11 9-3=6 8-1=7 3*4=12 5*5=25",
}
QUESTIONS = {
    question.format(pair.partition("=")[0]): pair.partition("=")[2]
    for question, pairs in _KINDS.items()
    for pair in pairs.split()
}


async def answered(home: Home, settings: ModelSettings, adapter: str) -> list[float]:
    """1 or 0 for each question, by whether the answer stands in a short, greedy reply."""
    pool = ModelPool(home.artifacts(), home.folder("cache"))
    model = pool.open(settings, adapter)

    async def ask(question: str, answer: str) -> float:
        request = Request((Message(role="user", content=question),), 20, seed=0, temperature=0)
        reply = await model.chat(request)
        return float(bool(re.search(rf"\b{answer}\b", reply.message.content, re.IGNORECASE)))

    try:
        return await asyncio.gather(*(ask(*pair) for pair in QUESTIONS.items()))
    finally:
        await pool.close()
