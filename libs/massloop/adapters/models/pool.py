"""The models of one process."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from massloop.adapters.artifacts.key_value import KeyValueStore
from massloop.adapters.artifacts.merged import merged_under, unpacked_base
from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.models.embedded.engine import EmbeddedModel, Engine
from massloop.adapters.models.embedded.request import Weights
from massloop.adapters.models.port import Model
from massloop.adapters.models.published import Published
from massloop.adapters.models.server.adapters import ServerAdapters
from massloop.adapters.models.server.model import ServerModel
from massloop.adapters.models.server.replicas import Replicas
from massloop.domain.names import served_name
from massloop.domain.settings import ModelSettings

BASES_IN_MEMORY = 2
"""Of one model. A generation and its parent are compared side by side."""


class ModelPool:
    """Use it from one event loop. Without `served`, a server must be able to read `cache`."""

    def __init__(
        self, artifacts: ArtifactStore, cache: Path, served: KeyValueStore | None = None
    ) -> None:
        self._artifacts = artifacts
        self._cache = cache
        self._adapters = ServerAdapters(artifacts, cache, Published(served) if served else None)
        self._merged_under = lru_cache(256)(partial(merged_under, artifacts))
        self._engines: dict[tuple[Weights, str], Engine] = {}
        """By the original weights and the merged base. The one that was used last comes last."""
        self._servers: dict[str, Replicas] = {}

    def open(self, settings: ModelSettings, adapter: str = "") -> Model:
        base = self._base_of(adapter)
        if settings.url:
            return ServerModel(self._replicas(settings), self._adapters, settings, adapter, base)
        return EmbeddedModel(partial(self._engine, settings, base), settings, adapter)

    async def everywhere(self, settings: ModelSettings, adapter: str) -> list[tuple[Model, Model]]:
        model = self.open(settings, adapter)
        if isinstance(model, EmbeddedModel):
            return [(model, replace(model, adapter=""))]
        assert isinstance(model, ServerModel)
        replicas = await model.replicas.all_with(await model.merged())
        fixed = [replace(model, replica=replica, fixed=True) for replica in replicas]
        return [(one, replace(one, adapter="")) for one in fixed]

    async def unload(self, settings: ModelSettings, adapter: str) -> None:
        """The embedded engine drops adapters by itself."""
        if settings.url and adapter:
            await self._adapters.unload(self._replicas(settings), served_name(settings, adapter))

    async def make_room(self) -> None:
        for key, engine in list(self._engines.items()):
            if engine.idle and engine.is_large and self._engines.get(key) is engine:
                await self._engines.pop(key).close()

    async def close(self) -> None:
        """Adapters stay on their servers, where other processes may be using them."""
        while self._engines:
            await self._engines.popitem()[1].close()
        while self._servers:
            await self._servers.popitem()[1].close()

    def _base_of(self, adapter: str) -> Callable[[], Awaitable[str]]:
        found = None if adapter else ""

        async def base() -> str:
            nonlocal found
            if found is None:
                found = await asyncio.to_thread(self._merged_under, adapter)
            return found

        return base

    def _replicas(self, settings: ModelSettings) -> Replicas:
        key = settings.model_dump_json(exclude={"temperature", "top_p", "top_k", "prices"})
        if key not in self._servers:
            self._servers[key] = Replicas(settings)
        return self._servers[key]

    async def _engine(self, settings: ModelSettings, base: Callable[[], Awaitable[str]]) -> Engine:
        merged = await base()
        source = Weights(settings.name, settings.revision, settings.quantization)
        key = (source, merged)
        if key not in self._engines:
            for old in [other for other in self._engines if other[0] == source][::-1][
                BASES_IN_MEMORY - 1 :
            ]:
                if old in self._engines and self._engines[old].idle:
                    await self._engines.pop(old).close()
            if merged:
                folder = await asyncio.to_thread(
                    unpacked_base, self._artifacts, merged, self._cache
                )
                source = replace(source, name=str(folder), revision=None)
        engine = self._engines.get(key) or Engine(source, self._artifacts)
        self._engines.pop(key, engine)
        self._engines[key] = engine
        return engine
