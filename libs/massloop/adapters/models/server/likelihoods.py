"""The likelihoods of given texts, from vLLM's `prompt_logprobs`."""

import math
from dataclasses import replace

from pydantic import BaseModel

from massloop.adapters.models.port import ContextOverflowError, Reply, Request, ask_all
from massloop.adapters.models.server.completion import read_reply
from massloop.adapters.models.server.connection import (
    CHAT,
    Connection,
    RefusedError,
    Wait,
    is_overflow,
)
from massloop.adapters.models.server.dialect import open_body
from massloop.domain.conversation import Message

_AT_ONCE = 8
_NOTHING = Message(role="assistant", content="")


class _Logprob(BaseModel):
    logprob: float


class _Prompt(BaseModel):
    prompt_logprobs: list[dict[str, _Logprob] | None] | None = None
    """For each token but the first, that token alone."""


async def likelihoods(connection: Connection, request: Request, name: str, wait: Wait) -> Reply:
    """Each is the likelihood of the whole prompt with it, less that of the prompt without.

    Raises ValueError or IndexError as `read_reply` does, and RefusedError for an unknown model.
    """
    *earlier, last = request.messages

    async def ask(text: str) -> Reply:
        body = open_body((*earlier, last.model_copy(update={"content": last.content + text})), name)
        try:
            answer = await connection.request(CHAT, body, wait)
        except RefusedError as error:
            if is_overflow(error):
                raise ContextOverflowError(error.reason) from None
            if error.status not in (400, 422):
                raise
            return Reply(_NOTHING, "stop", name, 0, 0)
        tokens = _Prompt.model_validate(answer).prompt_logprobs or ()
        each = [one.logprob for token in tokens if token for one in token.values()]
        total = (math.fsum(each),) if each else ()
        return replace(read_reply(answer, body, 0), likelihoods=total)

    replies, texts = [await ask("")], request.continuations
    for start in range(0, len(texts) if replies[0].likelihoods else 0, _AT_ONCE):
        replies += await ask_all(ask, texts[start : start + _AT_ONCE])
    totals = [total for reply in replies for total in reply.likelihoods]
    return Reply(
        message=_NOTHING,
        finish="stop",
        model=replies[0].model,
        input_tokens=sum(reply.input_tokens for reply in replies),
        output_tokens=sum(reply.output_tokens for reply in replies),
        likelihoods=tuple(total - totals[0] for total in totals[1:]) * (len(totals) > len(texts)),
        waited_seconds=wait.seconds,
    )
