"""What a generation is called when it answers."""

from massloop.domain.settings import ModelSettings


def served_name(settings: ModelSettings, adapter: str = "") -> str:
    return adapter_name(adapter) if adapter else settings.name


def adapter_name(adapter: str) -> str:
    """An adapter is named by its digest: under a reused name a server would keep stale caches."""
    return f"massloop-{adapter.removeprefix('sha256:')[:16]}"


def base_name(merged: str = "") -> str:
    """What a replica that `serve model` started lists, to say which base it has."""
    return f"massloop-base-{merged.removeprefix('sha256:')[:16]}" if merged else "massloop-base"
