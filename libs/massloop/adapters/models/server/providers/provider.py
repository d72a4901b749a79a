"""The habits of a server of which nothing is known, which each provider overrides."""

from collections.abc import Awaitable, Callable

from pydantic import JsonValue

from massloop.domain.documents import JsonObject
from massloop.domain.settings import ModelSettings

CHAT = "/chat/completions"
VLLM_ONLY = frozenset({"return_token_ids", "structured_outputs"})

Ask = Callable[[str, JsonObject | None], Awaitable[JsonValue]]
"""A request to a path under the server's URL. It gives None for a refusal."""


class Provider:
    """One for each connection, so it may keep what it learns."""

    concessions: frozenset[str] = frozenset()
    """Those of `dialect.CONCESSIONS` that it is known to need. Others are learnt from refusals."""
    known = True
    """If not, it may ignore a field or cut a prompt without saying so, and is watched for both."""
    forces_calls = True
    """Whether `tool_choice: required` leaves the model no way to write prose."""
    needs_limit = False
    """Whether a request must have `max_tokens`."""

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings

    def headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    async def context_tokens(self, ask: Ask) -> int | None:
        """Where its list of models does not say. It is called before the first chat."""
        return None

    def encode(self, body: JsonObject) -> tuple[str, JsonObject]:
        """The path and the body for a chat completion's body."""
        return CHAT, body

    def decode(self, path: str, answer: JsonValue) -> JsonValue:
        """The answer from that path as a chat completion."""
        return answer

    def reroute(self, body: JsonObject, reason: str) -> bool:
        """Whether a body that was refused for this reason would now be encoded differently."""
        return False
