import asyncio

import pytest

from massloop.adapters.models.pool import ModelPool
from massloop.domain.settings import ModelSettings
from tests.support.jobs import ASK, store_in
from tests.support.tiny_model import make_tiny_model


@pytest.fixture(scope="session")
def plain_folder(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("plain"), "no_tools")


@pytest.fixture(scope="session")
def thinking_folder(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("thinking"), "drops_reasoning")


@pytest.fixture
def use(tmp_path):
    """Runs `action(model, pool, settings)`, or one request, against a server."""

    def use(server, action=ASK, adapter="", **fields):
        settings = ModelSettings(**{"name": "scripted", "url": server.url, **fields})

        async def main():
            pool = ModelPool(store_in(tmp_path), tmp_path / "cache")
            model = pool.open(settings, adapter)
            try:
                return await (
                    action(model, pool, settings) if callable(action) else model.chat(action)
                )
            finally:
                await pool.close()

        with server:
            return asyncio.run(main())

    return use


@pytest.fixture
def pauses(monkeypatch):
    """The back-off's pauses, which take no time."""
    seen, sleep = [], asyncio.sleep

    async def record(seconds):
        if seconds:
            seen.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", record)
    return seen
