"""The models of one process."""

from pathlib import Path

from massloop.artifacts.store import ArtifactStore
from massloop.core.names import served_name
from massloop.core.settings import ModelSettings
from massloop.models.embedded.engine import EmbeddedModel, Engine
from massloop.models.port import Model
from massloop.models.server.adapters import ServerAdapters
from massloop.models.server.connection import Connection
from massloop.models.server.model import Endpoint, ServerModel


class ModelPool:
    """Use it from one event loop. A server must be able to read adapters under `cache`."""

    def __init__(self, artifacts: ArtifactStore, cache: Path) -> None:
        self._artifacts = artifacts
        self._cache = cache
        self._engines: dict[tuple[str, str | None], Engine] = {}
        self._servers: dict[tuple[str | None, str, str], tuple[Endpoint, ServerAdapters]] = {}

    def open(self, settings: ModelSettings, adapter: str = "") -> Model:
        if settings.url:
            return ServerModel(*self._server(settings), settings, adapter)
        key = (settings.name, settings.revision)
        if key not in self._engines:
            self._engines[key] = Engine(*key, self._artifacts)
        return EmbeddedModel(self._engines[key], settings, adapter)

    async def unload(self, settings: ModelSettings, adapter: str) -> None:
        """Take an adapter off its server, until it is used again.

        The embedded engine drops adapters by itself.
        """
        if settings.url and adapter:
            await self._server(settings)[1].unload(served_name(settings, adapter))

    async def close(self) -> None:
        """Adapters stay on their servers, where other processes may be using them."""
        while self._engines:
            await self._engines.popitem()[1].close()
        while self._servers:
            await self._servers.popitem()[1][0].connection.close()

    def _server(self, settings: ModelSettings) -> tuple[Endpoint, ServerAdapters]:
        key = (settings.url, settings.api_key_env, settings.name)
        if key not in self._servers:
            connection = Connection(settings)
            adapters = ServerAdapters(connection, self._artifacts, self._cache)
            self._servers[key] = Endpoint(connection, settings.name), adapters
        return self._servers[key]
