"""The plugin's guard, with vLLM's modules left out. `make replicas` tries the rest on vLLM."""

import asyncio
import json
import sys
from unittest.mock import MagicMock

import pytest

from tests.support.gpus import load_plugin


@pytest.fixture
def plugin(monkeypatch):
    return load_plugin(monkeypatch)


@pytest.mark.parametrize(
    ("key", "path", "shown", "status"),
    [
        ("made-up", "/invocations", b"", 401),
        ("made-up", "/adapters", b"Bearer wrong", 401),
        ("made-up", "/invocations", b"Bearer made-up", 200),
        ("made-up", "/health", b"", 200),
        ("", "/invocations", b"", 200),
    ],
)
def test_the_routes_that_vllm_leaves_open_need_the_key(
    plugin, monkeypatch, key, path, shown, status
):
    monkeypatch.setenv("VLLM_API_KEY", key)
    sent = []

    async def send(message):
        sent.append(message)

    async def vllm(scope, receive, send):
        await send({"status": 200})

    middleware = plugin["Middleware"](vllm)
    scope = {
        "type": "http",
        "path": path,
        "headers": [(b"authorization", shown)],
        "app": MagicMock(),
    }
    asyncio.run(middleware(scope, None, send))
    assert sent[0]["status"] == status


def test_a_fetcher_that_dies_is_an_outage_with_its_status(plugin, monkeypatch):
    dying = [sys.executable, "-c", "input(); raise SystemExit(3)"]
    monkeypatch.setenv("MASSLOOP_FETCHER", json.dumps(dying))
    with pytest.raises(OSError, match="ended with status 3"):
        asyncio.run(plugin["resolver"].ask(""))
