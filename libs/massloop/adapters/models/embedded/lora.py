"""PEFT's LoRA adapters, each applied to its own rows of one forward pass.

PEFT can mix adapters only across a batch dimension, and it ignores weights that match no layer.
"""

import json
import math
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import restore_tree
from massloop.errors import FatalError

_Layers = dict[torch.nn.Module, tuple[Tensor, Tensor]]


class Adapters:
    def __init__(
        self,
        model: torch.nn.Module,
        artifacts: ArtifactStore,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self.loaded: dict[str, _Layers] = {}
        self.rows: dict[str, slice] = {}
        """The rows of the next forward pass that each adapter changes."""
        self._artifacts = artifacts
        self._like = torch.empty(0, device=device, dtype=dtype)
        self._linear = {
            f"base_model.model.{name}": module
            for name, module in model.named_modules()
            if isinstance(module, torch.nn.Linear) and name != "lm_head"
        }
        self._hooked: set[torch.nn.Module] = set()

    def load(self, digest: str, in_use: set[str]) -> None:
        """Loading an adapter drops those that no request uses."""
        if digest in self.loaded:
            return
        self.loaded = {name: layers for name, layers in self.loaded.items() if name in in_use}
        with TemporaryDirectory(prefix="massloop-adapter-") as folder:
            restore_tree(self._artifacts, digest, Path(folder))
            try:
                self.loaded[digest] = self._read(Path(folder))
            except (OSError, KeyError, ValueError, SafetensorError) as error:
                raise FatalError(
                    f"{digest} is not a plain LoRA adapter for this model: {error}. "
                    "Check that model.name is the base that it was trained on."
                ) from error
        for module in self.loaded[digest].keys() - self._hooked:
            module.register_forward_hook(self._add)
            self._hooked.add(module)

    def _read(self, folder: Path) -> _Layers:
        config = json.loads((folder / "adapter_config.json").read_bytes())
        weights = load((folder / "adapter_model.safetensors").read_bytes())
        layers: _Layers = {}
        for name, module in self._linear.items():
            if f"{name}.lora_A.weight" not in weights:
                continue
            down, up = (weights.pop(f"{name}.lora_{part}.weight") for part in "AB")
            if (len(up), down.shape[1]) != module.weight.shape:
                raise ValueError(f"{name} has another shape")
            patterns = (config.get("alpha_pattern") or {}).items()
            alphas = (a for key, a in patterns if re.fullmatch(rf"(.*\.)?({key})", name))
            rank = math.sqrt(len(down)) if config.get("use_rslora") else len(down)
            scale = next(alphas, config["lora_alpha"]) / rank
            layers[module] = down.to(self._like).T, (up.float() * scale).to(self._like).T
        if weights or not layers:
            raise ValueError(f"{next(iter(weights), 'it')} matches no layer")
        return layers

    def _add(self, module: torch.nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        for digest, rows in self.rows.items():
            if pair := self.loaded[digest].get(module):
                output[0, rows].addmm_(inputs[0][0, rows] @ pair[0], pair[1])
