import pytest

from tests.support.broker import kafka_broker


@pytest.fixture(scope="session")
def broker():
    with kafka_broker() as address:
        yield address
