import pytest

from tests.support.tiny_model import make_tiny_model


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    return {
        template: make_tiny_model(tmp_path_factory.mktemp(template), template)
        for template in ("no_tools", "drops_reasoning")
    }


@pytest.fixture(scope="module")
def base(tiny_models):
    """On one thread, here and in a child: a second one only slows so small a model."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield tiny_models["no_tools"]
    torch.set_num_threads(threads)
