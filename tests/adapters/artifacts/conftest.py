import pytest

from massloop.adapters.home import Home
from tests.support.s3 import own_s3


@pytest.fixture(scope="session")
def s3():
    with own_s3() as server:
        yield server


@pytest.fixture
def on_s3(s3, tmp_path, monkeypatch):
    """Makes a home on S3. Each has an empty folder, and all of one test share their stores."""
    stores, homes = s3.environment(), []

    def home(**changes):
        for name, value in (stores | changes).items():
            monkeypatch.setenv(name, value)
        homes.append(Home.at(tmp_path / f"home-{len(homes)}"))
        return homes[-1]

    return home


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.s3)])
def any_home(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("on_s3")()
    return Home(tmp_path / "home", artifacts_at=str(tmp_path / "shared"))
