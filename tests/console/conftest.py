import pytest

from tests.support.browsing import browsing
from tests.support.console_scene import HOSTILE, Scene


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    """Two generations and a fork, with hostile text throughout. Tests must leave it as it is."""
    scene = Scene(tmp_path_factory.mktemp("scene"), words=HOSTILE).finish()
    scene.land(scene.log[5])
    promoted = [n for n, e in enumerate(scene.accepted, 1) if e.HasField("generation_promoted")]
    assert not scene.fork("fork", promoted[0], seed=1)
    return scene.finish().save()


@pytest.fixture(scope="session")
def console(scene):
    with browsing(scene.home.path) as browser:
        yield browser
