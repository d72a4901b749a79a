import pytest
import torch

from massloop.adapters.models.embedded import quantized
from massloop.adapters.models.embedded.quantized import quantize_linear_layers


@pytest.fixture(params=["this machine's", "portable", "ARM"], autouse=True)
def kernel(request, monkeypatch):
    if request.param != "this machine's":
        monkeypatch.setattr(quantized, "has_x86_kernels", lambda _: False)
    if request.param == "ARM":
        monkeypatch.setattr(quantized.platform, "machine", lambda: "arm64")


def error(result, plain):
    return float((result - plain).norm() / (plain - plain.mean(-2, keepdim=True)).norm())


def layer_of(inputs, outputs, random):
    layer = torch.nn.Linear(inputs, outputs).requires_grad_(False)
    layer.weight.copy_(torch.randn(outputs, inputs, generator=random) / 10)
    layer.bias.copy_(torch.randn(outputs, generator=random))
    return layer


def large_mean(rows):
    rows[..., 3] += 500


def large_spread(rows):
    rows[..., 3] *= 100


def one_large_token(rows):
    rows[0, :1] *= 1_000


@pytest.mark.parametrize("width", [1_024, 70])
@pytest.mark.parametrize("change", [large_mean, large_spread, one_large_token])
def test_a_channel_or_a_token_that_stands_out_does_not_drown_the_rest(width, change):
    random = torch.Generator().manual_seed(0)
    layer = layer_of(width, 300, random)
    if change is large_spread:
        layer.weight[:, 3] /= 100
    batches = [torch.randn(1, rows, width, generator=random) for rows in (60, 40, 3, 0)]
    for batch in batches:
        change(batch)
    plain = [layer(batch) for batch in batches]
    quantize_linear_layers(torch.nn.Sequential(layer))
    results = [layer(batch) for batch in batches]
    assert layer.weight.is_meta
    assert [one.shape for one in results] == [one.shape for one in plain]
    assert 0 < error(torch.cat(results, 1)[:, 61:100], torch.cat(plain, 1)[:, 61:100]) < 0.04
    assert error(results[2], plain[2]) < 0.05


def test_a_channel_that_stands_out_only_later_is_spread_over_the_others():
    random = torch.Generator().manual_seed(0)
    layer = layer_of(1_024, 64, random)
    layer.weight[:, 3] = layer.weight[:, 3].sign() / 10
    first, later = torch.randn(2, 1, 60, 1_024, generator=random)
    later[..., 3] = 60
    plain = layer(later)
    quantize_linear_layers(torch.nn.Sequential(layer))
    layer(first)
    assert error(layer(later), plain) < 0.05


def test_layers_that_share_an_input_each_give_their_own_result_for_any_input():
    random = torch.Generator().manual_seed(0)
    block = torch.nn.ModuleDict(
        {name: layer_of(64, 48, random) for name in ("gate_proj", "up_proj")}
    )
    first, second = torch.randn(2, 1, 30, 64, generator=random)
    calls = [("gate_proj", first), ("up_proj", first), ("up_proj", first), ("gate_proj", second)]
    plain = [block[name](rows) for name, rows in calls]
    quantize_linear_layers(block)
    assert max(error(block[n](rows), p) for (n, rows), p in zip(calls, plain, strict=True)) < 0.04


def test_weights_and_inputs_of_zero_give_the_bias():
    layer = layer_of(64, 8, torch.Generator().manual_seed(0))
    layer.weight.zero_()
    plain = layer(zeros := torch.zeros(1, 3, 64))
    quantize_linear_layers(torch.nn.Sequential(layer))
    torch.testing.assert_close([layer(zeros), layer(zeros + 1)], [plain, plain])


def test_a_channel_that_is_enormous_in_the_first_token_leaves_that_token_its_other_results():
    random = torch.Generator().manual_seed(0)
    layer = layer_of(256, 64, random)
    layer.weight[1:, 3] = 0.001
    layer.weight[0, 3] = 1
    rows = torch.randn(1, 60, 256, generator=random)
    rows[0, 0, 3] = 10_000
    plain = layer(rows)
    quantize_linear_layers(torch.nn.Sequential(layer))
    torch.testing.assert_close(layer(rows), plain, rtol=0, atol=0.2)
