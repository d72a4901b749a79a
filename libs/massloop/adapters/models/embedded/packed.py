"""Linear layers that keep their weights in 16 bits on a CPU, and still compute in float32.

A pass of few tokens takes as long as reading the weights does, so half the bytes halve it. Models
are published in 16 bits, so nothing is lost. A layer that would lose something is left as it is.
"""

from functools import partial

import torch
from torch import Tensor


def pack_linear_layers(model: torch.nn.Module) -> None:
    """For a float32 model on the CPU. Does nothing where PyTorch has no FBGEMM, as on ARM."""
    kernels = torch.ops.quantized
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return
    if not hasattr(kernels, "linear_dynamic_fp16"):
        return
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and _fits_16_bits(layer.weight):
            packed = kernels.linear_prepack_fp16(layer.weight, layer.bias)
            product = partial(kernels.linear_dynamic_fp16.default, W_prepack=packed)
            layer.forward = product  # type: ignore[method-assign]
            # This frees the memory, and a model that reads the weights itself fails loudly.
            layer.weight = torch.nn.Parameter(layer.weight.to("meta"), requires_grad=False)


def _fits_16_bits(weight: Tensor) -> bool:
    """To within float32's own rounding: float16 drops bits of bfloat16's numbers below 0.00001."""
    lost = weight.half().float().sub_(weight).norm()
    return bool(lost <= torch.finfo(torch.float32).eps * weight.norm())
