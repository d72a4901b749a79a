"""A model's sizes, counted from its config.json with no PyTorch and no weights."""

from dataclasses import dataclass
from typing import Any

from massloop.domain.documents import JsonObject

# A test holds each to the parameters that Transformers gives it. Others are not guessed at.
FAMILIES = (
    *("gemma2", "gemma3_text", "glm4", "granite", "llama", "ministral", "mistral", "olmo2"),
    *("olmo3", "phi3", "qwen2", "qwen3", "qwen3_5_text", "smollm3"),
    *("glm4_moe", "mixtral", "qwen2_moe", "qwen3_5_moe_text", "qwen3_moe", "qwen3_next"),
)
_GATED_QUERIES = ("qwen3_5_text", "qwen3_5_moe_text", "qwen3_next")

Linear = tuple[int, int]
"""Inputs and outputs."""


@dataclass(frozen=True)
class Shape:
    """Counts of numbers, not of bytes."""

    layers: int
    hidden: int
    vocabulary: int
    linear: int
    """The weights of the language model's linear layers, which get a LoRA and can be quantised."""
    experts: int
    others: int
    """The embeddings, the output head, and any image encoder."""
    lora: int
    """A LoRA's weights, for each of its rank."""
    mixer_width: int
    mlp_width: int
    """The most that one layer's attention, and its MLP, compute for a token."""
    cached: int
    """The keys and values that a token leaves."""
    state: int
    """What the recurrent layers hold for a sequence."""
    sliding: bool

    @property
    def parameters(self) -> int:
        return self.linear + self.experts + self.others


def shape_of(config: JsonObject) -> Shape | None:
    """None for a family that is not known, a config that leaves sizes out, or quantised weights."""
    whole: Any = config
    text = whole.get("text_config") or whole
    try:
        known = text.get("model_type") in FAMILIES and not whole.get("quantization_config")
        return _count(whole, text) if known else None
    except (AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError):
        return None


def _count(whole: Any, text: Any) -> Shape:
    hidden, layers = int(text["hidden_size"]), int(text["num_hidden_layers"])
    heads, gated = text["num_attention_heads"], text["model_type"] in _GATED_QUERIES
    head = text.get("head_dim") or hidden // heads
    queries, keys = heads * head, (text.get("num_key_value_heads") or heads) * head
    attention = [(hidden, queries * (1 + gated)), (hidden, keys), (hidden, keys), (queries, hidden)]
    kinds = text.get("layer_types") or [
        "linear_attention" if gated and n % text.get("full_attention_interval", 4) else "attention"
        for n in range(1, layers + 1)
    ]
    recurrent = kinds.count("linear_attention")
    delta, state = _delta_net(text) if recurrent else ([], 0)
    linears = attention * (layers - recurrent) + delta * recurrent

    count = text.get("num_experts") or text.get("num_local_experts") or text.get("n_routed_experts")
    dense = text.get("first_k_dense_replace") or len(text.get("mlp_only_layers") or ())
    sparse = (layers - dense) // (text.get("decoder_sparse_step") or 1) if count else 0
    widths, experts = [text["intermediate_size"] for _ in range(layers - sparse)], 0
    mlp_width = max(widths, default=0)
    if count:
        expert = text.get("moe_intermediate_size") or text["intermediate_size"]
        shared = text.get("shared_expert_intermediate_size")
        linears += [(hidden, 1)] * sparse if shared else []  # Its gate.
        shared = shared or expert * (text.get("n_shared_experts") or 0)
        experts = sparse * count * (3 * expert + 1) * hidden
        widths += [shared] * sparse if shared else []
        # Each token is copied to its experts, and their answers are held until they are summed.
        mlp_width = max(mlp_width, shared + text["num_experts_per_tok"] * (expert + hidden))
    linears += [(hidden, width) for width in widths] * 3

    tied = whole.get("tie_word_embeddings", text.get("tie_word_embeddings"))
    tied = text["model_type"].startswith("gemma") if tied is None else tied
    return Shape(
        layers=layers,
        hidden=hidden,
        vocabulary=text["vocab_size"],
        linear=sum(inputs * outputs for inputs, outputs in linears),
        experts=experts,
        others=text["vocab_size"] * hidden * (2 - tied) + _encoder(whole.get("vision_config")),
        lora=sum(map(sum, linears)),
        mixer_width=max(sum(outputs for _, outputs in each) for each in (attention, delta)),
        mlp_width=mlp_width,
        cached=2 * keys * (layers - recurrent),
        state=state * recurrent,
        sliding=bool(text.get("sliding_window") and text.get("use_sliding_window", True)),
    )


def _delta_net(text: Any) -> tuple[list[Linear], int]:
    hidden, heads = text["hidden_size"], text["linear_num_value_heads"]
    keys = text["linear_num_key_heads"] * text["linear_key_head_dim"]
    values = heads * text["linear_value_head_dim"]
    inward = [(hidden, width) for width in (2 * keys + values, values, heads, heads)]
    return [*inward, (values, hidden)], values * text["linear_key_head_dim"]


def _encoder(vision: Any) -> int:
    if not vision:
        return 0
    depth, hidden = vision.get("depth") or vision["num_hidden_layers"], vision["hidden_size"]
    return int(depth * hidden * (4 * hidden + 2 * vision["intermediate_size"]))
