"""Which provider a server is: by `model.provider`, by its host, or by its list of models."""

import re
from urllib.parse import urlsplit

from massloop.adapters.models.server.loose import fields
from massloop.adapters.models.server.providers import compatible, ollama
from massloop.adapters.models.server.providers.anthropic import Anthropic
from massloop.adapters.models.server.providers.openai import Azure, OpenAI
from massloop.adapters.models.server.providers.provider import Ask, Provider
from massloop.domain.documents import JsonObject
from massloop.domain.settings import ModelSettings, ProviderName

_PROVIDERS: dict[ProviderName, type[Provider]] = {
    "openai": OpenAI,
    "azure": Azure,
    "anthropic": Anthropic,
    "gemini": compatible.Gemini,
    "deepseek": compatible.DeepSeek,
    "openrouter": compatible.OpenRouter,
    "vllm": compatible.Vllm,
    "sglang": compatible.Sglang,
    "llamacpp": compatible.LlamaCpp,
    "ollama": ollama.Ollama,
}
_HOSTS: dict[ProviderName, str] = {
    "openai": r"([a-z]+\.)?api\.openai\.com",
    "azure": r".+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us)",
    "anthropic": r"api\.anthropic\.com",
    "gemini": r"generativelanguage\.googleapis\.com",
    "deepseek": r"api\.deepseek\.com",
    "openrouter": r"([a-z]+\.)?openrouter\.ai",
}


def provider_name(settings: ModelSettings) -> ProviderName | None:
    """As far as it is known without asking the server."""
    host = urlsplit(settings.url or "").hostname or ""
    by_host = (name for name, pattern in _HOSTS.items() if re.fullmatch(pattern, host))
    return settings.provider or next(by_host, None)


def named_provider(settings: ModelSettings) -> Provider:
    name = provider_name(settings)
    return _PROVIDERS[name](settings) if name else compatible.Unknown(settings)


async def recognised(settings: ModelSettings, models: list[JsonObject], ask: Ask) -> Provider:
    """A local server gives its own name as the owner of its models, but for Ollama."""
    for name in ("vllm", "sglang", "llamacpp"):
        if any(model.get("owned_by") == name for model in models):
            return _PROVIDERS[name](settings)
    tagged = models and all(":" in str(model.get("id")) for model in models)
    if tagged and "version" in fields(await ask(ollama.VERSION, None)):
        return ollama.Ollama(settings)
    return compatible.Unknown(settings)
