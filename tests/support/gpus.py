"""Cards that only `nvidia-smi` knows of, real models' sizes, and vLLM's plugin with no vLLM."""

import json
import os
import runpy
import shutil
import sys
from unittest.mock import MagicMock

from massloop.adapters.models.plugin import massloop_gpus
from massloop.adapters.models.vllm import PLUGIN_FOLDER

QWEN3_8B = {"model_type": "qwen3", "hidden_size": 4096, "intermediate_size": 12288, "head_dim": 128}
QWEN3_8B |= {"num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8}
QWEN3_8B |= {"vocab_size": 151936, "tie_word_embeddings": False}
LLAMA_70B = QWEN3_8B | {"model_type": "llama", "hidden_size": 8192, "intermediate_size": 28672}
LLAMA_70B |= {"num_hidden_layers": 80, "num_attention_heads": 64, "vocab_size": 128256}


def install_gpus(folder, monkeypatch, *free_mib, total_mib=24_564, generation="8.9"):
    """GPU-0, GPU-1 and so on, with their locks in `folder`."""
    rows = "".join(f"{n}, GPU-{n}, {total_mib}, {free}\n" for n, free in enumerate(free_mib))
    (folder / "nvidia-smi").write_text(
        '#!/bin/sh\ncase "$1" in\n*driver_version) echo 470.82.01;;\n'
        f"*compute_cap) echo {generation};;\n*) printf '{rows}';;\nesac\n"
    )
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def sized_as(config, model, folder):
    """That model's tokenizer under this config, with no weights."""
    shutil.copytree(model, folder, ignore=shutil.ignore_patterns("model.*"))
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def load_plugin(monkeypatch):
    """The plugin's globals."""
    for name in ("vllm", "vllm.logger", "vllm.lora", "vllm.lora.request", "vllm.lora.resolver"):
        monkeypatch.setitem(sys.modules, name, MagicMock(LoRAResolver=object))
    monkeypatch.setitem(sys.modules, "massloop_gpus", massloop_gpus)
    loaded = runpy.run_path(str(PLUGIN_FOLDER / "massloop_vllm.py"))
    return loaded["Middleware"].__call__.__globals__
