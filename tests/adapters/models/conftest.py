import pytest

from tests.support.tiny_model import make_tiny_model


@pytest.fixture(scope="session")
def plain_folder(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("plain"), "no_tools")


@pytest.fixture(scope="session")
def thinking_folder(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("thinking"), "drops_reasoning")
