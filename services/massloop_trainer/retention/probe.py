"""Asks a model plain questions, and counts what an adapter lost of the base's right answers.

The model writes its replies. One that is only made to read an answer would still know it, while
it meets every question with a tool call or the name of a class.
"""

from typing import Any

from massloop.adapters.models.template import Tokenizer
from massloop_trainer.retention.questions import QUESTIONS, is_right
from massloop_trainer.retention.replies import encode_prompt, reply_to
from massloop_trainer.spec import Retained

REPLY_TOKENS = 16
MIN_SHARE = 0.1
"""A base that gets fewer right has too little to lose: it may be one that always thinks first."""


def answered(model: Any, tokenizer: Tokenizer) -> list[bool]:
    answers = list(QUESTIONS.values())

    def has_answer(place: int, tokens: list[int]) -> bool:
        return is_right(tokenizer.decode(tokens, skip_special_tokens=True), answers[place])

    prompts = [encode_prompt(tokenizer, question, thinking=False) for question in QUESTIONS]
    replies = reply_to(model, tokenizer, prompts, REPLY_TOKENS, has_answer)
    return [has_answer(place, reply.tokens) for place, reply in enumerate(replies)]


def retained(base: list[bool], model: Any, tokenizer: Tokenizer) -> Retained | None:
    if not base or sum(base) < MIN_SHARE * len(base):
        return None
    right = answered(model, tokenizer)
    pairs = list(zip(base, right, strict=True))
    return Retained(
        questions=len(base),
        base=sum(base),
        right=sum(right),
        lost=pairs.count((True, False)),
        gained=pairs.count((False, True)),
    )
