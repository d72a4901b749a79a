"""Estimates the most memory that training, or serving, takes on one card.

`make bench-memory` holds the tensors' part to what a CPU measures. It has met no GPU.
"""

from dataclasses import dataclass

from massloop.adapters.gpus.allocation import GIB
from massloop.adapters.gpus.shape import Shape
from massloop.domain.settings import TrainingSettings

RESERVE = GIB
SLACK = 1.05
"""For CUDA's own memory, and for the blocks that an allocator cannot use."""
RECURRENT_BATCH = 32
"""The replies that a model with recurrent layers writes at once, each with a state of its own."""

_SERVING_RESERVE = 2 * GIB  # For activations and CUDA graphs.
_FP32 = 4
_NF4 = 0.5 + 1 / 64  # With a byte of scale for each 64 weights.
_ADAM = 4 * _FP32  # A weight, its gradient and two moments.
_LOGIT_ROWS = 512
_HEAD_TILE = 4_096, 32_768  # TRL's, in tokens and words.


@dataclass(frozen=True)
class Load:
    """One cycle's work."""

    shape: Shape
    training: TrainingSettings
    tokens: int
    """In the longest window."""
    parent_rank: int = 0
    bf16: bool = True


def tensor_bytes(load: Load, *, shards: int = 1, stages: int = 1) -> float:
    """With gradient checkpointing, and the weights in `shards` or the layers in `stages`."""
    shape, training, tokens = load.shape, load.training, load.tokens
    size = 2 if load.bf16 else _FP32
    weights: float = shape.parameters * size
    gathered = 0.0
    if training.is_quantised:
        weights += shape.linear * (_NF4 - size) + shape.lora * load.parent_rank * size
        gathered = 2 * shape.hidden * shape.mlp_width * size
    if shards > 1:
        # The layer at work and the next, as they arrive and as they are used, and the head.
        layer = (shape.linear + shape.experts) / shape.layers
        gathered = (3 * layer + 2 * shape.vocabulary * shape.hidden) * size
    lora = shape.lora * training.rank * _ADAM

    # A preference holds the chosen window and its rival at once.
    inputs = (1 + (training.objective == "dpo")) * shape.layers * tokens * shape.hidden * size
    # Norms and a LoRA's inputs are in fp32, whatever the weights are in.
    layer = tokens * (
        shape.hidden * (4 * size + 4 * _FP32)
        + shape.mixer_width * (2 * size + _FP32 // 2)
        + shape.mlp_width * (6 * size + _FP32 // 2)
        + shape.sliding * tokens * (1 + size)
    )
    logits = min(tokens, _LOGIT_ROWS) * shape.vocabulary * 3 * _FP32
    tile = (
        min(tokens, _HEAD_TILE[0]) * min(shape.vocabulary, _HEAD_TILE[1]) * size
        + tokens * shape.hidden * 3 * _FP32
    )
    replying = RECURRENT_BATCH * shape.state * _FP32 / stages
    working = max(inputs / stages + max(layer, logits, tile), replying)
    return (weights / shards + lora) / stages + gathered + working


def training_bytes(load: Load, *, shards: int = 1, stages: int = 1) -> float:
    return RESERVE + SLACK * tensor_bytes(load, shards=shards, stages=stages)


def serving_bytes(shape: Shape, context: int, rank: int) -> float:
    """vLLM does not start without room for the weights, two adapters and one whole context."""
    return _SERVING_RESERVE + 2 * (
        shape.parameters + 2 * rank * shape.lora + context * shape.cached
    )
