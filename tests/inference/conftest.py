import pytest

from massloop import load
from tests.support.exports import shouting, write_export
from tests.support.openai_server import OpenAIServer


@pytest.fixture
def model():
    with OpenAIServer(shouting) as server:
        yield server


@pytest.fixture
def predictor(tmp_path, model):
    with load(write_export(tmp_path / "export", model.url)) as loaded:
        yield loaded
