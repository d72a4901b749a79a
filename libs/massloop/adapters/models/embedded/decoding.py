"""One reply in the making."""

import random

import torch
from torch import Tensor

from massloop.adapters.models.embedded.grammar import Grammars
from massloop.adapters.models.port import Reply, Request, Token
from massloop.domain.conversation import Message
from massloop.domain.documents import derive_seed
from massloop.domain.settings import ModelSettings

# The nucleus is nearly always among this many tokens, and sorting all of them is slow.
_LIKELY = 64


class Decoding:
    def __init__(
        self,
        request: Request,
        settings: ModelSettings,
        prompt: list[int],
        max_tokens: int,
        grammars: Grammars,
    ) -> None:
        self.tokens = list(prompt)
        self._request = request
        self._settings = settings
        self._start = len(prompt)
        self._limit = len(prompt) + max_tokens
        self._grammars = grammars
        self._matcher = grammars.matcher(request, max_tokens)
        self._random = random.Random(request.seed)
        self._scored: list[Token] = []
        self._ended = self._stopped = False
        self._write_what_is_forced()

    @property
    def done(self) -> bool:
        over = self._ended or self._stopped or len(self.tokens) >= self._limit
        return over or self._matcher.is_error()

    def guesses(self, most: int) -> list[list[int]]:
        """The tokens so far, and longer ones that go on as the most alike earlier place did.

        The guess is as long as the match, since a longer match is more often right.
        """
        tokens, best, follows = self.tokens, 0, 0
        for at in range(len(tokens) - 2, -1, -1) if most else ():
            size = 0
            while size < min(most, at + 1) and tokens[at - size] == tokens[-1 - size]:
                size += 1
            if size > best:
                best, follows = size, at + 1
        guess = tokens[follows : follows + best]
        return [tokens + guess[:size] for size in range(len(guess) + 1)]

    def choose(self, logits: Tensor) -> None:
        """Sample the next token from those that the grammar allows."""
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        if self._matcher.is_error():
            return  # The grammar is past llguidance's limits, and the reply ends as one cut short.
        logits = logits.masked_fill(allowed == 0, -torch.inf)
        token = self._sample(logits)
        self._write(token, logits.log_softmax(0) if self._request.top_logprobs else None)
        self._write_what_is_forced()

    def _sample(self, logits: Tensor) -> int:
        temperature = self._request.temperature
        temperature = self._settings.temperature if temperature is None else temperature
        if temperature < 1e-4:
            return int(logits.argmax())
        top_k, top_p = self._settings.top_k, self._settings.top_p
        everything = (logits / temperature).softmax(0)
        for size in (top_k,) if top_k else (_LIKELY, _LIKELY**2, len(logits)):
            chances, tokens = everything.topk(min(size, len(logits)))
            totals = (chances / chances.sum() if top_k else chances).cumsum(0)
            if totals[-1] >= top_p:
                break
        last = min(int(torch.searchsorted(totals, top_p)), len(totals) - 1)
        return int(tokens[torch.searchsorted(totals, self._random.random() * totals[last])])

    def _write_what_is_forced(self) -> None:
        """Such tokens need no logits, so the next pass takes all of them at once."""
        for token in self._matcher.compute_ff_tokens():
            if not self.done:
                self._write(token, None)
        if not self.done and self._matcher.is_stopped():
            self._write(self._grammars.form.end_token, None)

    def _write(self, token: int, logprobs: Tensor | None) -> None:
        self.tokens.append(token)
        self._ended = token == self._grammars.form.end_token
        if not self._ended:
            self._matcher.consume_token(token)
            self._stopped = self._has_met_a_stop()
        # An empty reply has the odds of its end, or it would seem that none can be had.
        if not self._request.top_logprobs or (self._ended and self._scored):
            return
        text = self._text([token])
        if logprobs is None:
            self._scored.append(Token(text, 0.0, {text: 0.0}))
            return
        alternatives: dict[str, float] = {}
        best = logprobs.topk(min(self._request.top_logprobs, len(logprobs)))
        for logprob, other in zip(best.values.tolist(), best.indices.tolist(), strict=True):
            if logprob > -torch.inf:
                alternatives.setdefault(self._text([other]), logprob)
        self._scored.append(Token(text, float(logprobs[token]), alternatives))

    def _has_met_a_stop(self) -> bool:
        """In the content: reasoning may well quote one."""
        if not self._request.stop:
            return False
        content = self._grammars.form.parse(self._text(self.tokens[self._start :]), None).content
        return any(stop in content for stop in self._request.stop)

    def _text(self, tokens: list[int]) -> str:
        return self._grammars.tokens.decode_str(tokens)

    def reply(self, model: str, waited_seconds: float) -> Reply:
        written = self.tokens[self._start :]
        text = self._text(written[:-1] if self._ended else written)
        call_id = f"c{derive_seed(self._request.seed, self._start):08x}"
        is_call = self._ended and self._request.tools and self._request.tool_choice != "none"
        if self._request.continues:
            message = Message(role="assistant", content=text)
        else:
            message = self._grammars.form.parse(text, call_id if is_call else None)
        return Reply(
            message=message,
            finish="stop" if self._ended or self._stopped else "length",
            model=model,
            input_tokens=self._start,
            output_tokens=len(written),
            token_ids=tuple(written),
            tokens=tuple(self._scored),
            waited_seconds=waited_seconds,
        )
