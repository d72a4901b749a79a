"""One system's way to the model server, and its bill there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import httpx2

from benchmarks.peers.tasks import ANSWER_TOKENS, PROPOSAL_TOKENS

Messages = Sequence[dict[str, str]]

# A reply waits its turn behind those of every other search.
_HTTP = httpx2.Client(timeout=None, trust_env=False, limits=httpx2.Limits(max_connections=None))


@dataclass(frozen=True)
class Account:
    server: str
    name: str

    @property
    def url(self) -> str:
        return f"{self.server}/{self.name}/v1"

    def model(self) -> str:
        return _HTTP.get(f"{self.url}/models").raise_for_status().json()["data"][0]["id"]

    def spent(self) -> int:
        return _HTTP.get(f"{self.server}/{self.name}").raise_for_status().json()

    def cleared(self) -> "Account":
        _HTTP.delete(f"{self.server}/{self.name}").raise_for_status()
        return self

    def answerer(self, choices: Sequence[str]) -> Callable[[Messages], str]:
        """Greedy, and held to the choices. It asks nothing twice, as with a peer's own cache."""

        @cache
        def ask(turns: tuple[tuple[str, str], ...]) -> str:
            messages = [{"role": role, "content": content} for role, content in turns]
            if not choices:
                return self._chat(messages, max_tokens=ANSWER_TOKENS, temperature=0)
            # As massloop lists them, and outside the instruction, where a rewrite would lose them.
            messages[0]["content"] += "\n".join(("\n\nThe answer is one of:", *choices))
            held = {"choice": list(choices)}
            return self._chat(
                messages, max_tokens=ANSWER_TOKENS, temperature=0, structured_outputs=held
            )

        return lambda messages: ask(tuple((each["role"], each["content"]) for each in messages))

    def propose(self, messages: Messages) -> str:
        """At the temperature that both peers' documentation gives for writing instructions."""
        return self._chat(messages, max_tokens=PROPOSAL_TOKENS, temperature=1)

    def _chat(self, messages: Messages, **options: object) -> str:
        response = _HTTP.post(
            f"{self.url}/chat/completions", json={"messages": messages, **options}
        )
        return response.raise_for_status().json()["choices"][0]["message"]["content"].strip()
