"""Multiplies by the frozen weights with NumPy's OpenBLAS, where that is faster than PyTorch's MKL.

Those products are four fifths of a step on a CPU, and MKL keeps its best kernels for Intel's.
"""

from functools import partial
from typing import Any

import numpy
import torch


def is_faster() -> bool:
    name: str = torch.cpu.get_capabilities().get("cpu_name", "")
    return name.startswith("AMD")


def use_openblas(model: torch.nn.Module) -> None:
    """For a model in fp32 on a CPU, before it gets a LoRA: its own weights learn nothing after."""
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.forward = partial(_linear, layer)  # type: ignore[method-assign]


def _linear(layer: torch.nn.Linear, given: torch.Tensor) -> torch.Tensor:
    product: torch.Tensor = _Product.apply(given, layer.weight.detach().T)  # type: ignore[no-untyped-call]
    return product if layer.bias is None else product + layer.bias


def _times(rows: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    product = rows.new_empty(*rows.shape[:-1], matrix.shape[1])
    flat = rows.detach().flatten(end_dim=-2)
    # A loss that is not finite is reported once, where it is computed.
    with numpy.errstate(all="ignore"):
        numpy.matmul(flat.numpy(), matrix.numpy(), out=product.view(len(flat), -1).numpy())
    return product


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
        context.matrix = matrix
        return _times(rows, matrix)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _times(gradients[0], context.matrix.T), None
