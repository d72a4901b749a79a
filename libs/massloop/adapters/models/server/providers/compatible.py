"""The providers that speak chat completions, each with a habit or two."""

from massloop.adapters.models.server.loose import count, fields, objects
from massloop.adapters.models.server.providers.caching import MARK, Breakpoints
from massloop.adapters.models.server.providers.provider import CHAT, VLLM_ONLY, Ask, Provider
from massloop.domain.documents import JsonObject
from massloop.domain.settings import ModelSettings


class Unknown(Provider):
    known = False


class Vllm(Provider):
    # Its template would show the field, and the trainer's would not.
    concessions = frozenset({"strict_tools"})


class Sglang(Provider):
    concessions = VLLM_ONLY | {"strict_tools"}


class LlamaCpp(Provider):
    concessions = VLLM_ONLY | {"strict_tools"}
    forces_calls = False

    async def context_tokens(self, ask: Ask) -> int | None:
        """That of one slot, which is less than the model's."""
        defaults = fields(fields(await ask("../props", None)).get("default_generation_settings"))
        return count(defaults.get("n_ctx")) or None


class Gemini(Provider):
    concessions = VLLM_ONLY | {"top_k", "seed", "logprobs", "reasoning", "signatures"}


class DeepSeek(Provider):
    concessions = VLLM_ONLY | {"top_k", "strict", "json_schema", "blank_reasoning"}


class OpenRouter(Provider):
    concessions = VLLM_ONLY

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self._breakpoints = Breakpoints()

    def encode(self, body: JsonObject) -> tuple[str, JsonObject]:
        messages = objects(body["messages"])
        marked = self._breakpoints.of(body) if "claude" in self.settings.name else set()
        for place in marked:
            if text := messages[place].get("content"):
                part: JsonObject = {"type": "text", "text": text, **MARK}
                messages[place] = messages[place] | {"content": [part]}
        # For a short context it would otherwise drop the middle of a prompt.
        whole: JsonObject = {"id": "context-compression", "enabled": False}
        plugins = [*objects(body.get("plugins")), whole]
        return CHAT, body | {"messages": list(messages), "plugins": list(plugins)}
