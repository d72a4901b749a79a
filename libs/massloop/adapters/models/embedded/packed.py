"""Linear layers that keep their weights in 16 bits on a CPU, laid out as its kernels read them.

A pass of few tokens takes as long as reading the weights does, so half the bytes halve it, and so
does not laying them out anew for each pass. Models are published in 16 bits, so nothing is lost. A
layer that would lose something is left as it is.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

Product = Callable[[Tensor], Tensor]
_USUAL_ROWS = 32


def pack_linear_layers(model: torch.nn.Module) -> None:
    """For a model on the CPU. Does nothing where PyTorch lacks the kernels, as on ARM."""
    for layer in model.modules():
        if type(layer) is not torch.nn.Linear:
            continue
        pack = _in_bfloat16 if layer.weight.dtype == torch.bfloat16 else _in_float32
        if product := pack(layer):
            layer.forward = product  # type: ignore[method-assign,assignment]
            drop_weights(layer)


def drop_weights(layer: torch.nn.Linear) -> None:
    """This frees the memory, and a model that reads the weights itself fails loudly."""
    layer.weight = torch.nn.Parameter(layer.weight.to("meta"), requires_grad=False)


def has_x86_kernels(name: str) -> bool:
    is_x86 = torch.backends.quantized.engine in ("x86", "fbgemm")
    return is_x86 and hasattr(torch.ops.quantized, name)


def _in_float32(layer: torch.nn.Linear) -> Product | None:
    kernels = torch.ops.quantized
    if not (has_x86_kernels("linear_dynamic_fp16") and _fits_16_bits(layer.weight)):
        return None
    packed = kernels.linear_prepack_fp16(layer.weight, layer.bias)
    return partial(kernels.linear_dynamic_fp16.default, W_prepack=packed)


def _in_bfloat16(layer: torch.nn.Linear) -> Product | None:
    kernels = torch.ops.mkldnn
    if not (hasattr(kernels, "_reorder_linear_weight") and kernels._is_mkldnn_bf16_supported()):
        return None
    packed = kernels._reorder_linear_weight(layer.weight, _USUAL_ROWS)
    product = kernels._linear_pointwise.default
    return partial(product, W=packed, B=layer.bias, attr="none", scalars=[], algorithm="")


def _fits_16_bits(weight: Tensor) -> bool:
    """To within float32's own rounding: float16 drops bits of bfloat16's numbers below 0.00001."""
    lost = weight.half().float().sub_(weight).norm()
    return bool(lost <= torch.finfo(torch.float32).eps * weight.norm())
