"""One request for likelihoods in the making."""

from dataclasses import dataclass

from massloop.adapters.models.port import Reply, Request
from massloop.adapters.models.template import Tokenizer, encode_open
from massloop.domain.conversation import Message


@dataclass
class Continuation:
    """A prompt and its continuation, whose tokens before `scored` need no more logits."""

    adapter: str
    tokens: list[int]
    scored: int
    logprob: float = 0

    @property
    def done(self) -> bool:
        return self.scored == len(self.tokens)


class Scoring:
    def __init__(self, request: Request, adapter: str, tokenizer: Tokenizer) -> None:
        *earlier, last = request.messages
        prompt = encode_open(tokenizer, request.messages)
        self.continuations = []
        for text in request.continuations:
            longer = last.model_copy(update={"content": last.content + text})
            tokens = encode_open(tokenizer, (*earlier, longer))
            pairs = enumerate(zip(prompt, tokens, strict=False))
            shared = next((at for at, (a, b) in pairs if a != b), min(len(prompt), len(tokens)))
            self.continuations.append(Continuation(adapter, tokens, shared))
        self._read = len(prompt) + sum(len(one.tokens) - one.scored for one in self.continuations)
        self._keys = [hash((adapter, one.scored, *one.tokens)) for one in self.continuations]

    @property
    def done(self) -> bool:
        return all(one.done for one in self.continuations)

    def recall(self, known: dict[int, float]) -> None:
        """A team and its judge ask the same questions of the same weights."""
        for key, one in zip(self._keys, self.continuations, strict=True):
            if key in known:
                one.scored, one.logprob = len(one.tokens), known[key]

    def learnt(self) -> dict[int, float]:
        return {key: one.logprob for key, one in zip(self._keys, self.continuations, strict=True)}

    def reply(self, model: str, waited_seconds: float) -> Reply:
        return Reply(
            message=Message(role="assistant", content=""),
            finish="stop",
            model=model,
            input_tokens=self._read,
            output_tokens=0,
            likelihoods=tuple(one.logprob for one in self.continuations),
            waited_seconds=waited_seconds,
        )
