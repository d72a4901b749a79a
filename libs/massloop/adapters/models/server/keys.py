"""Which servers may be sent a model's key.

Whoever may start a run names both the URL and the key's variable, and on a server that is not
whoever holds the key. So the variable NAME_URLS, beside NAME, lists the URLs that get it.
"""

import os

from massloop.domain.settings import ModelSettings


def confine_keys() -> None:
    """At the start of a server that other people use: a key that has no list goes nowhere."""
    for name in [name for name in os.environ if name.endswith("_KEY")]:
        os.environ.setdefault(f"{name}_URLS", "")
    # The OpenAI client would send these to every URL, and a gateway's key is often among them.
    for name in ("OPENAI_CUSTOM_HEADERS", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        os.environ.pop(name, None)


def key_for(settings: ModelSettings) -> str:
    """Empty if there is none, or if this URL may not have it. The server may need none."""
    return "" if _withheld(settings) else os.environ.get(settings.api_key_env, "").strip()


def advice(settings: ModelSettings) -> str:
    """What to do when the server refuses what `key_for` gave."""
    name = settings.api_key_env
    if _withheld(settings):
        return (
            f"{name} was not sent, since {name}_URLS does not list {settings.url}. Whoever runs "
            "the services can add it."
        )
    return f"Set {name} to a key that may use this model."


def _withheld(settings: ModelSettings) -> bool:
    listed = os.environ.get(f"{settings.api_key_env}_URLS")
    if listed is None:
        return False
    return settings.url not in [url.rstrip("/") for url in listed.replace(",", " ").split()]
