import pytest
import torch

from massloop_host.retraining_child import weight_difference
from massloop_trainer.adapters import write_adapter


def test_it_measures_the_change_to_the_weights_and_not_the_factors(tmp_path):
    a, b = torch.tensor([[1.0, 2.0]]), torch.tensor([[3.0], [4.0]])
    factors = {"recorded": (a, b), "same": (a * -2, b / -2), "larger": (a, b * 1.5)}
    for name, pair in factors.items():
        write_adapter({"layer": pair}, tmp_path / name, "base", None)

    same, larger = (
        weight_difference(tmp_path / "recorded", tmp_path / n) for n in ("same", "larger")
    )
    assert (same.relative, same.largest) == (0, 0)
    assert (larger.relative, larger.largest) == pytest.approx((0.5, 4))
