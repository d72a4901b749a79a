"""Lays windows out for the model, so that a start which they share is computed once.

A pass is a tree of tokens, and each window is a path from its root. Only attention looks beyond a
token, and it is taken along each path, so the loss and the gradients are those of separate windows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from massloop.domain.dataset import Window
from massloop.domain.settings import TrainingSettings
from massloop_trainer.windows import shared_length

ATTENTION = "massloop_paths"
# Their layers mix tokens in attention alone. A recurrent one would run on into the next window.
SHARING_MODELS = ("llama", "qwen2", "qwen3")
MAX_TOKENS = 1_024
MAX_TARGETS = 512
# A larger pass needs more memory, which a few shared tokens do not pay for.
MIN_SHARE = 0.25


@dataclass
class Pass:
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    paths: list[tuple[list[int], int]] = field(default_factory=list)
    """For each window, the places of its tokens, and how many an earlier window has too."""
    rows: list[int] = field(default_factory=list)
    """For each supervised token, the place that predicts it."""
    targets: list[int] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    rejected: list[bool] = field(default_factory=list)
    """For each supervised token, whether it is of a reply that lost, and so has no weight."""

    def shared_with(self, window: Window) -> int:
        last = self.paths[-1][0] if self.paths else []
        return shared_length([self.tokens[place] for place in last], _read(window))

    def has_room_for(self, window: Window, room: int) -> bool:
        length, shared = len(_read(window)), self.shared_with(window)
        return (
            shared >= MIN_SHARE * length
            and len(self.tokens) + length - shared <= room
            and len(self.targets) + len(_supervised(window)) <= MAX_TARGETS
        )

    def add(self, window: Window, weight: float) -> None:
        read, shared, supervised = _read(window), self.shared_with(window), _supervised(window)
        path = self.paths[-1][0][:shared] if self.paths else []
        path += range(len(self.tokens), len(self.tokens) + len(read) - shared)
        self.paths.append((path, shared))
        self.tokens += read[shared:]
        self.positions += range(shared, len(read))
        self.rows += [path[place - 1] for place in supervised]
        self.targets += [window.token_ids[place] for place in supervised]
        lost = window.split == "rejected"
        self.weights += [0 if lost else weight / len(supervised)] * len(supervised)
        self.rejected += [lost] * len(supervised)


def idle_pass() -> Pass:
    """For a process that has nothing to do while the others work. It adds nothing to the loss."""
    return Pass([0, 0], [0, 1], [([0, 1], 0)], rows=[1], targets=[0], weights=[0], rejected=[False])


def lay_out(windows: list[Window], weight: float, room: int) -> Iterator[Pass]:
    """Each window's mean loss counts `weight` times. Those that share a pass fit in `room`."""
    current = Pass()
    # In this order, no earlier window shares more with a window than the one just before it.
    for window in sorted(windows, key=lambda window: window.token_ids):
        if current.paths and not current.has_room_for(window, room):
            yield current
            current = Pass()
        current.add(window, weight)
    yield current


def allow_sharing(model: Any, training: TrainingSettings) -> int:
    """Have the model attend along paths. Returns the room in a shared pass: 0 if there is none."""
    config = model.config
    if (
        config.model_type not in SHARING_MODELS
        or getattr(config, "sliding_window", None)
        # With dropout, two windows differ even where their tokens are the same.
        or config.attention_dropout
        or training.dropout
    ):
        return 0
    AttentionInterface.register(ATTENTION, _attend)
    model.set_attn_implementation(ATTENTION)
    # Whoever lowers window_tokens does so to need less memory.
    return min(MAX_TOKENS, training.window_tokens)


def model_inputs(one: Pass, device: torch.device) -> dict[str, Any]:
    tokens = torch.tensor([one.tokens], device=device)
    inputs: dict[str, Any] = {"input_ids": tokens, "use_cache": False}
    if len(one.paths) > 1:
        inputs["position_ids"] = torch.tensor([one.positions], device=device)
        inputs["paths"] = [(torch.tensor(path), shared) for path, shared in one.paths]
    return inputs


def _attend(
    layer: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: None,
    paths: list[tuple[torch.Tensor, int]] | None = None,
    **named: Any,
) -> tuple[torch.Tensor, None]:
    def causal(*states: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = sdpa_attention_forward(layer, *states, None, **named)[0]
        return output

    if paths is None:
        return causal(query, key, value), None
    outputs = []
    for path, shared in paths:
        if shared < len(path):
            places = path.to(query.device)
            along = (state.index_select(2, places) for state in (query, key, value))
            outputs.append(causal(*along)[:, shared:])
    return torch.cat(outputs, dim=1), None


def _read(window: Window) -> list[int]:
    """The last supervised token is predicted, and nothing is predicted from it."""
    return list(window.token_ids[: window.supervised[-1][1] - 1])


def _supervised(window: Window) -> list[int]:
    return [place for begin, end in window.supervised for place in range(begin, end)]
