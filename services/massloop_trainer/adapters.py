"""LoRA weights as PEFT stores them: merging them into a model, and stacking them into one."""

import json
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.nn.functional import linear

from massloop.errors import FatalError
from massloop_trainer.spec import ADAPTER_CONFIG

WEIGHTS_FILE = "adapter_model.safetensors"

_PREFIX = "base_model.model."
_A, _B = ".lora_A.weight", ".lora_B.weight"

Lora = dict[str, tuple[torch.Tensor, torch.Tensor]]
"""A and B for each layer, by its name. The scale is folded into B, so the layer gains B @ A."""


def read_weights(path: Path, scale: float) -> Lora:
    tensors = load_file(path)
    layers = [key.removeprefix(_PREFIX).removesuffix(_A) for key in tensors if key.endswith(_A)]
    return {
        layer: (
            tensors[_PREFIX + layer + _A].float(),
            tensors[_PREFIX + layer + _B].float() * scale,
        )
        for layer in sorted(layers)
    }


def read_adapter(folder: Path) -> Lora:
    config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
    return read_weights(folder / WEIGHTS_FILE, config["lora_alpha"] / config["r"])


def rank_of(lora: Lora) -> int:
    return max(len(a) for a, _ in lora.values())


@torch.no_grad()
def merge(lora: Lora, layers: dict[str, torch.nn.Linear]) -> None:
    _check_fit(lora, layers)
    for name, (a, b) in lora.items():
        weight: torch.Tensor = layers[name].weight
        if isinstance(weight, DTensor):  # This process has some of its rows.
            layout = weight.device_mesh, weight.placements
            b = distribute_tensor(b, *layout, src_data_rank=None).to_local()
            weight = weight.to_local()
        weight.copy_(torch.addmm(weight.float(), b.to(weight.device), a.to(weight.device)))


def attach(lora: Lora, layers: dict[str, torch.nn.Linear], dtype: torch.dtype) -> None:
    """As `merge`, for quantised layers: rounding to 4 bits would lose most of a LoRA's change."""
    _check_fit(lora, layers)
    for name, factors in lora.items():
        a, b = (factor.to(layers[name].weight.device, dtype) for factor in factors)
        layers[name].register_forward_hook(partial(_add_change, a, b))


def _add_change(
    a: torch.Tensor, b: torch.Tensor, _: object, given: tuple[torch.Tensor], output: torch.Tensor
) -> torch.Tensor:
    return output + linear(linear(given[0].to(a.device, a.dtype), a), b).to(output)


def _check_fit(lora: Lora, layers: dict[str, torch.nn.Linear]) -> None:
    shapes = {name: (len(b), a.shape[1]) for name, (a, b) in lora.items()}
    if shapes != {name: (one.out_features, one.in_features) for name, one in layers.items()}:
        raise FatalError(
            "the parent generation's adapter does not fit the base model's layers. "
            "Put back the base that the run began with, and resume."
        )


def stack(loras: list[Lora]) -> Lora:
    """One LoRA whose rank, and whose change to each layer, is the sum of theirs."""
    return {
        name: (
            torch.cat([lora[name][0] for lora in loras], dim=0),
            torch.cat([lora[name][1] for lora in loras], dim=1),
        )
        for name in loras[0]
    }


def write_adapter(lora: Lora, folder: Path, base: str, revision: str | None) -> None:
    """Write a PEFT folder whose bytes depend on the arguments alone.

    PEFT's own writer adds its version, a model card, and module names in the order of a set.
    """
    tensors = {}
    for name, (a, b) in lora.items():
        tensors[_PREFIX + name + _A], tensors[_PREFIX + name + _B] = a, b
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise FatalError(
            "the trained weights are not finite. Start a run with a lower training.learning_rate."
        )
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "revision": revision,
        "r": rank_of(lora),
        "lora_alpha": rank_of(lora),
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": sorted({name.rpartition(".")[2] for name in lora}),
        "inference_mode": True,
    }
    folder.mkdir(exist_ok=True)
    (folder / ADAPTER_CONFIG).write_text(json.dumps(config, indent=2) + "\n")
    save_file(tensors, folder / WEIGHTS_FILE, metadata={"format": "pt"})
