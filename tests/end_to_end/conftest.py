from types import SimpleNamespace

import pytest

from massloop import Client
from tests.support.openai_server import OpenAIServer
from tests.support.project import Cli, capable_model, write_project
from tests.support.tiny_model import make_tiny_model

KEY = "sk-planted-secret"


@pytest.fixture
def model():
    with OpenAIServer(capable_model) as server:
        yield server


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


@pytest.fixture
def client(tmp_path):
    """On the same home as `cli`."""
    return Client(tmp_path / ".massloop")


@pytest.fixture(scope="session")
def done(tmp_path_factory):
    """Two generations by the real trainer. A test that changes its home works on a copy."""
    folder = tmp_path_factory.mktemp("loop")
    cli = Cli(folder, OPENAI_API_KEY=KEY)
    with OpenAIServer(capable_model, key=KEY) as model:
        config = write_project(
            folder,
            model.url,
            model={"base": str(make_tiny_model(folder / "tiny")), "api_key_env": "OPENAI_API_KEY"},
            collection={"against_bare": "skip"},
            training={"enabled": True, "steps": 2, "rank": 2},
        )
        status = cli.json("run", config)
    client = Client(folder / ".massloop")
    return SimpleNamespace(
        folder=folder, cli=cli, client=client, model=model, status=status, key=KEY
    )
