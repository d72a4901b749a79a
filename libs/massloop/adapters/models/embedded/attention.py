"""Attention for many sequences packed into one row, over keys and values kept in slots."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from massloop.errors import FatalError

# Queries that attend together read a shared prefix once, but each pays for the others' tokens.
GROUP_QUERIES = 16


@dataclass(frozen=True)
class Span:
    """The tokens of one sequence that a step computes: those from `start` on."""

    adapter: str
    tokens: list[int]
    slots: list[int]
    start: int

    @property
    def size(self) -> int:
        return len(self.slots) - self.start


class SlotAttention:
    def __init__(self, device: torch.device, dtype: torch.dtype, kept_as: torch.dtype) -> None:
        self.layers: dict[object, tuple[Tensor, Tensor]] = {}
        self._device = device
        self._dtype = dtype
        self._kept_as = kept_as
        self._capacity = 0
        self._written = torch.empty(0)
        self._scratch: dict[str, Tensor] = {}
        self._groups: list[tuple[slice, Tensor, Tensor]] = []

    @property
    def bytes_per_token(self) -> int:
        """Known after the first pass."""
        return sum(keys[:, 0].nbytes + values[:, 0].nbytes for keys, values in self.layers.values())

    def plan(self, spans: list[Span], capacity: int) -> None:
        """Prepare for a forward pass over the tokens of `spans`, laid end to end."""
        self._capacity = capacity
        written = [slot for span in spans for slot in span.slots[span.start :]]
        self._written = torch.tensor(written, device=self._device)
        groups: list[list[Span]] = []
        for span in spans:
            if not groups or sum(other.size for other in groups[-1]) + span.size > GROUP_QUERIES:
                groups.append([])
            groups[-1].append(span)
        self._groups = []
        row = 0
        for group in groups:
            read, mask = self._visible(group)
            self._groups.append((slice(row, row + len(mask)), read, mask))
            row += len(mask)

    def _visible(self, group: list[Span]) -> tuple[Tensor, Tensor]:
        """The slots that a group reads, and for each query a bias that hides others' slots."""
        slots = torch.tensor([slot for span in group for slot in span.slots])
        read, columns = torch.unique(slots, return_inverse=True)
        masks = []
        for span, own in zip(group, columns.split([len(s.slots) for s in group]), strict=True):
            positions = torch.full((len(read),), len(span.slots))
            positions[own] = torch.arange(len(span.slots))
            masks.append(positions > torch.arange(span.start, len(span.slots))[:, None])
        bias = torch.where(torch.cat(masks), -torch.inf, 0.0)
        return read.to(self._device), bias.to(self._device, self._dtype)

    def attend(
        self, layer: object, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        """Takes (1, heads, tokens, size), and gives (1, tokens, heads, size)."""
        keys, values = self._storage(layer, key, value)
        # Written first, so a sequence can read a prefix that another computes in this same pass.
        keys.index_copy_(1, self._written, key[0].to(self._kept_as))
        values.index_copy_(1, self._written, value[0].to(self._kept_as))
        heads, shared = query.shape[1], key.shape[1]
        outputs = []
        for rows, read, bias in self._groups:
            # The heads that share keys become rows, so that those keys are read once.
            output = _attention(
                query[:, :, rows].reshape(1, shared, -1, query.shape[-1]),
                self._gathered("keys", keys, read),
                self._gathered("values", values, read),
                bias.repeat(heads // shared, 1),
                scale or query.shape[-1] ** -0.5,
            )
            outputs.append(output.reshape(1, heads, len(bias), -1).transpose(1, 2))
        return torch.cat(outputs, dim=1)

    def _gathered(self, name: str, stored: Tensor, slots: Tensor) -> Tensor:
        shape = (len(stored), len(slots), stored.shape[2])
        if self._kept_as == self._dtype:
            return torch.index_select(stored, 1, slots, out=self._room(name, shape, self._dtype))[
                None
            ]
        kept = torch.index_select(stored, 1, slots, out=self._room("kept", shape, self._kept_as))
        return self._room(name, shape, self._dtype).copy_(kept)[None]

    def _room(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """Used again and again, since fresh pages of memory took longer than attention did."""
        size = math.prod(shape)
        if name not in self._scratch or len(self._scratch[name]) < size:
            self._scratch[name] = torch.empty(size + size // 4, device=self._device, dtype=dtype)
        return self._scratch[name][:size].view(shape)

    def _storage(self, layer: object, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Each is (heads, slots, size)."""
        old = self.layers.get(layer)
        if old is None or old[0].shape[1] < self._capacity:
            keys, values = (
                x.new_empty(x.shape[1], self._capacity, x.shape[3], dtype=self._kept_as)
                for x in (key, value)
            )
            if old:
                keys[:, : old[0].shape[1]], values[:, : old[1].shape[1]] = old
            self.layers[layer] = keys, values
        return self.layers[layer]


def _attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> Tensor:
    if not (query.is_cpu and query.dtype == torch.bfloat16):
        return scaled_dot_product_attention(query, key, value, attn_mask=bias, scale=scale)
    # There the fused kernel takes twice as long as the two products do.
    scores = torch.baddbmm(bias, query[0], key[0].transpose(1, 2), alpha=scale)
    return (scores.softmax(-1) @ value[0])[None]


def attention_forward(
    layer: object, query: Tensor, key: Tensor, value: Tensor, *_: Any, **options: Any
) -> tuple[Tensor, None]:
    """What Transformers calls in each layer."""
    if "slots" not in options or any(options.get(x) is not None for x in ("softcap", "s_aux")):
        raise FatalError(UNSUPPORTED)
    return options["slots"].attend(layer, query, key, value, options.get("scaling")), None


UNSUPPORTED = (
    "the embedded engine runs only models with plain attention in every layer. "
    "Start this one with `massloop serve model`, and set model.url."
)
