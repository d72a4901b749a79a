"""What a generation is called when it answers."""

from massloop.core.settings import ModelSettings


def served_name(settings: ModelSettings, adapter: str = "") -> str:
    """An adapter is named by its digest: under a reused name a server would keep stale caches."""
    return f"massloop-{adapter.removeprefix('sha256:')[:16]}" if adapter else settings.name
