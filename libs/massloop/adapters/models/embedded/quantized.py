"""Linear layers in 8-bit integers, for a model too large to be quick on a CPU in any other form.

The quickest kernels take one scale for a whole row of weights, and one for a token. A few of a
model's channels are hundreds of times the others, and at such a scale the rest would round to
nothing. So both sides are first changed in ways that leave their product the same:

1. Each input channel loses its mean, whose share of the result becomes a bias.
2. A channel that varies much hands part of its range to the weights, as in SmoothQuant.
3. The few channels in which some token is enormous, as the first is, stay in float32.
4. A Hadamard rotation spreads what still stands out over a thousand channels, as in QuaRot.

The first input that a layer sees gives the means and ranges. Its weights are converted then, so
only one layer is ever held in floating point.
"""

import math
import platform
import warnings
from functools import cache, partial

import torch
from torch import Tensor

from massloop.adapters.models.embedded.packed import Product, drop_weights, has_x86_kernels
from massloop.adapters.models.template import Tokenizer, encode
from massloop.domain.conversation import Message
from massloop.domain.documents import JsonObject

# In the model's own template: with plain text, log-probabilities were twice as far off.
_CALIBRATION = (
    Message(
        role="user",
        content="A shop sold 48 pens on Monday, and half as many on Tuesday. How many in all?",
    ),
    Message(
        role="assistant",
        content='First we add the two days, since both count.\n\n{"name": "finish", "total": 72}',
    ),
    Message(
        role="user",
        content="Thank you! I was charged twice for my order, and would like to know why.",
    ),
)

# Layers that read the same input become one, which prepares that input once.
_SIBLINGS = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
# Without VNNI, x86 adds two products in 16 bits, which larger weights could overflow.
_MOST_WEIGHT = 64
_MOST_INPUT = 127
# Rows of weights in floating point at one time: few enough to stay in the processor's cache.
_ROWS = 256
_FEW_TOKENS = 4
# A channel stays in float32 if it reaches this many times the usual range. Only so many do.
_ENORMOUS = 50
_MOST_UNROUNDED = 32
_X86_KERNEL = "linear_with_input_q_dq_qweight_dq_output_fp32"


def calibration_tokens(tokenizer: Tokenizer) -> list[int]:
    """The first input. It decides the rounding, so a template may not write today's date in it."""
    fixed: JsonObject = {"date_string": "1 Jan 2025"}
    return encode(tokenizer, _CALIBRATION, (), generation_prompt=True, options=fixed)


def tokens_for_the_price_of_one() -> int:
    """FBGEMM waits on memory, so a pass of a few tokens takes no longer than a pass of one."""
    return _FEW_TOKENS if has_x86_kernels(_X86_KERNEL) else 1


def quantize_linear_layers(model: torch.nn.Module) -> None:
    """For a model on the CPU, in any precision. It computes in float32 from here on."""
    for parent in model.modules():
        own = {name: one for name, one in parent.named_children() if type(one) is torch.nn.Linear}
        groups = [
            [own.pop(name) for name in names] for names in _SIBLINGS if own.keys() >= {*names}
        ]
        for layers in groups + [[layer] for layer in own.values()]:
            group = _Group(layers)
            for index, layer in enumerate(layers):
                layer.forward = partial(group.forward, index)  # type: ignore[method-assign]
    # The rest is copied, since the weights' file stays in memory while anything points into it.
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding):
            module.weight.data = module.weight.data.clone()
            module.register_forward_hook(lambda _module, _tokens, output: output.float())
        elif type(module) is not torch.nn.Linear:
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.to(torch.float32, copy=True)


class _Group:
    """Linear layers that are usually given the same input, one after another."""

    def __init__(self, layers: list[torch.nn.Linear]) -> None:
        self._sizes = [layer.out_features for layer in layers]
        # Held here, and not through the layers: a cycle would keep an unloaded model in memory.
        self._source = [(layer.weight.data, _bias_of(layer)) for layer in layers]
        for layer in layers:
            drop_weights(layer)
            layer.register_parameter("bias", None)
        self._product: Product | None = None
        self._input: Tensor | None = None
        self._outputs: dict[int, Tensor] = {}

    def forward(self, index: int, inputs: Tensor) -> Tensor:
        if inputs is not self._input or index not in self._outputs:
            rows = inputs.reshape(-1, inputs.shape[-1])
            if self._product is None:
                self._product, self._source = _Quantized(self._source, rows), []
            outputs = self._product(rows).view(*inputs.shape[:-1], sum(self._sizes))
            self._input = inputs
            self._outputs = dict(enumerate(outputs.split_with_sizes(self._sizes, -1)))
        output = self._outputs.pop(index)
        if not self._outputs:
            self._input = None
        return output


class _Quantized:
    def __init__(self, layers: list[tuple[Tensor, Tensor]], sample: Tensor) -> None:
        # The first token is unlike all others: attention parks its spare weight there.
        spread, mean = torch.std_mean(sample[1:] if len(sample) > 1 else sample, 0, correction=0)
        blocks = [block for weight, _ in layers for block in torch.split(weight, _ROWS)]
        norms = torch.stack([block.float().square().sum(0) for block in blocks]).sum(0).sqrt()
        # The floors keep a channel usable that is quiet in the sample, or that has no weights.
        balance = (_floored(spread, 0.5) / _floored(norms, 0.01)).sqrt()
        peaks = ((sample - mean) / balance).abs().amax(0)
        largest = peaks.topk(min(_MOST_UNROUNDED, len(peaks)))
        self._unrounded = largest.indices[largest.values > _ENORMOUS * (spread / balance).mean()]
        columns = torch.cat([weight[:, self._unrounded] for weight, _ in layers])
        self._columns = columns.float().T.contiguous()
        self._factor = (1 / balance).index_fill_(0, self._unrounded, 0)
        self._offset = -mean * self._factor
        mean[self._unrounded] = balance[self._unrounded] = 0
        integers = torch.empty(sum(map(len, blocks)), len(mean), dtype=torch.int8)
        scales, biases = [], []
        places = integers.split_with_sizes([*map(len, blocks)])
        for block, place in zip(blocks, places, strict=True):
            weights = block.to(torch.float32, copy=True)
            biases.append(weights @ mean)
            weights = _rotated(weights.mul_(balance))
            scales.append(_scale_rows(weights, _MOST_WEIGHT))
            place.copy_(weights.round_())
        self._bias = torch.cat(biases) + torch.cat([bias for _, bias in layers])
        kernel = _x86_kernel if has_x86_kernels(_X86_KERNEL) else _portable_kernel
        self._kernel = kernel(integers, torch.cat(scales)[:, 0])

    def __call__(self, rows: Tensor) -> Tensor:
        if not len(rows):
            return rows.new_empty(0, len(self._bias))
        rotated = _rotated(torch.addcmul(self._offset, rows, self._factor))
        scales = _scale_rows(rotated, _MOST_INPUT)
        outputs = self._kernel(rotated)
        torch.addcmul(self._bias, outputs, scales, out=outputs)
        if len(self._unrounded):
            outputs.addmm_(rows.index_select(1, self._unrounded), self._columns)
        return outputs


def _bias_of(layer: torch.nn.Linear) -> Tensor:
    return (
        torch.zeros(layer.out_features)
        if layer.bias is None
        else layer.bias.data.to(torch.float32, copy=True)
    )


def _floored(sizes: Tensor, share: float) -> Tensor:
    return sizes + (share * sizes.mean()).clamp_min(1e-12)


def _scale_rows(rows: Tensor, most: int) -> Tensor:
    """In place, so that each row's largest is `most`. Gives what each was divided by."""
    scales = rows.abs().amax(-1, keepdim=True).clamp_min_(1e-20).div_(most)
    rows.div_(scales)
    return scales


def _rotated(rows: Tensor) -> Tensor:
    """Two rotations of 32 channels each make one of 1,024, for a sixteenth of the work."""
    inner = math.gcd(rows.shape[1], 32)
    outer = math.gcd(rows.shape[1] // inner, 32)
    once = rows.reshape(-1, inner) @ _hadamard(inner)
    return (_hadamard(outer) @ once.view(-1, outer, inner)).view(rows.shape)


@cache
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2), _hadamard(size // 2))


def _x86_kernel(integers: Tensor, scales: Tensor) -> Product:
    """FBGEMM, which rounds the input to integers too."""
    zeros = torch.zeros(len(scales), dtype=torch.long)
    with warnings.catch_warnings(
        action="ignore"
    ):  # Deprecated, with nothing as quick in its place.
        weights = torch._make_per_channel_quantized_tensor(integers, scales.double(), zeros, 0)
    packed = torch.ops.quantized.linear_prepack(weights, None)
    product = getattr(torch.ops.quantized, _X86_KERNEL).default
    return partial(product, X_scale=1.0, X_zero_point=_MOST_INPUT + 1, W_prepack=packed)


def _portable_kernel(integers: Tensor, scales: Tensor) -> Product:
    """The same weights, with the input left in float32."""
    # Only on ARM is PyTorch's kernel for these vectorised, and it reads them anew for each token.
    has_kernel = platform.machine().lower() in ("arm64", "aarch64") and integers.shape[1] % 8 == 0

    def product(rows: Tensor) -> Tensor:
        if has_kernel and len(rows) <= _FEW_TOKENS:
            return torch._weight_int8pack_mm(rows, integers, scales)
        parts = [rows @ block.float().T for block in torch.split(integers, _ROWS)]
        return torch.cat(parts, dim=1).mul_(scales)

    return product
