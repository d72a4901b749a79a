import pytest

from tests.support.control_plane import control_plane


@pytest.fixture(scope="module")
def plane():
    with control_plane() as running:
        yield running
