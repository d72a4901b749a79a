"""The likelihoods of given texts, from vLLM's `prompt_logprobs`."""

import math
from dataclasses import replace

from pydantic import BaseModel, ValidationError

from massloop.adapters.models.port import Reply, Request, ask_all
from massloop.adapters.models.server.completion import NoCompletionError, read_reply
from massloop.adapters.models.server.connection import Connection, RefusedError, Wait
from massloop.adapters.models.server.dialect import open_body
from massloop.adapters.models.server.providers.provider import CHAT
from massloop.domain.conversation import Message
from massloop.domain.settings import ModelSettings

_AT_ONCE = 8
_NOTHING = Message(role="assistant", content="")


class _Logprob(BaseModel):
    logprob: float


class _Prompt(BaseModel):
    prompt_logprobs: list[dict[str, _Logprob] | None] | None = None
    """For each token but the first, that token alone."""


async def likelihoods(
    connection: Connection, request: Request, settings: ModelSettings, name: str, wait: Wait
) -> Reply:
    """Each is the likelihood of the whole prompt with it, less that of the prompt without.

    Raises as `read_reply` does, and RefusedError for any cause but the request's form.
    """
    if "return_token_ids" in connection.provider.concessions:  # It is known not to be vLLM.
        return Reply(_NOTHING, "stop", name, 0, 0)
    *earlier, last = request.messages

    async def ask(text: str) -> Reply:
        left_open = last.model_copy(update={"content": last.content + text})
        body = open_body((*earlier, left_open), settings, name)
        try:
            answer = await connection.request(CHAT, body, wait)
        except RefusedError as error:
            if error.cause not in ("request", "cut_off"):
                raise
            return Reply(_NOTHING, "stop", name, 0, 0)
        try:
            tokens = _Prompt.model_validate(answer).prompt_logprobs or ()
        except ValidationError:
            raise NoCompletionError from None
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
