import asyncio
import os
from unittest.mock import patch

import pytest

from massloop.adapters.models.server.clients import Clients
from massloop.adapters.models.server.keys import advice, confine_keys, key_for
from massloop.domain.settings import ModelSettings

OURS = "http://127.0.0.1:8000/v1"


@pytest.fixture(autouse=True)
def environment():
    with patch.dict(os.environ, TEST_KEY="made-up-key"):
        yield


def at(url):
    return ModelSettings(name="scripted", url=url, api_key_env="TEST_KEY")


def test_on_ones_own_machine_a_key_goes_where_the_config_says():
    assert key_for(at(OURS)) == "made-up-key"


def test_on_a_shared_server_a_key_with_no_list_goes_nowhere():
    confine_keys()
    assert key_for(at(OURS)) == ""
    assert f"TEST_KEY_URLS does not list {OURS}" in advice(at(OURS))


@pytest.mark.parametrize("listed", [OURS, f"{OURS}/", f"http://127.0.0.2/v1, {OURS}\n"])
def test_a_key_goes_only_to_the_very_urls_of_its_list(listed):
    os.environ["TEST_KEY_URLS"] = listed
    confine_keys()
    assert key_for(at(f"{OURS}/")) == "made-up-key"
    for other in ("http://127.0.0.1:8000", f"{OURS}/other", "http://127.0.0.1:80/v1"):
        assert key_for(at(other)) == ""


def test_on_a_shared_server_the_clients_own_variables_add_no_header():
    os.environ["OPENAI_CUSTOM_HEADERS"] = "X-Api-Key: made-up-key"
    os.environ["OPENAI_ORG_ID"] = os.environ["OPENAI_PROJECT_ID"] = "made-up-account"
    confine_keys()

    async def headers():
        async with Clients(OURS, "", None).one() as client:
            return str(client.default_headers)

    assert "made-up" not in asyncio.run(headers())
