import pytest
import torch

from massloop.adapters.models.embedded.packed import pack_linear_layers

HAS_KERNELS = torch.backends.quantized.engine in ("x86", "fbgemm")


@pytest.mark.parametrize(
    ("change", "fits"),
    [
        (lambda weight: weight.bfloat16(), True),
        (lambda weight: weight.half(), True),
        (lambda weight: weight, False),
        (lambda weight: (weight * 1e7).bfloat16(), False),
        (lambda weight: (weight * 1e-5).bfloat16(), False),
    ],
    ids=["bfloat16", "float16", "float32", "too large", "too small"],
)
def test_a_layer_is_packed_only_if_its_results_stay_the_same(change, fits):
    random = torch.Generator().manual_seed(0)
    layer = torch.nn.Linear(70, 45).requires_grad_(False)
    layer.weight.copy_(change(torch.randn(45, 70, generator=random) / 10))
    layer.bias.copy_(torch.randn(45, generator=random))
    batches = [torch.randn(1, rows, 70, generator=random) for rows in (0, 1, 7, 130)]
    plain = [layer(batch) for batch in batches]
    pack_linear_layers(layer)
    assert layer.weight.is_meta == (fits and HAS_KERNELS)
    torch.testing.assert_close([layer(batch) for batch in batches], plain, rtol=0, atol=5e-6)
