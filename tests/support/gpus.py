"""Cards that only `nvidia-smi` knows of, and vLLM's plugin with no vLLM."""

import os
import runpy
import sys
from unittest.mock import MagicMock

from massloop.adapters.models.plugin import massloop_gpus
from massloop.adapters.models.vllm import PLUGIN_FOLDER


def install_gpus(folder, monkeypatch, *free_mib, total_mib=24_564):
    """GPU-0, GPU-1 and so on, with their locks in `folder`."""
    rows = "".join(f"{n}, GPU-{n}, {total_mib}, {free}\n" for n, free in enumerate(free_mib))
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{rows}'\n")
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def load_plugin(monkeypatch):
    """The plugin's globals."""
    for name in ("vllm", "vllm.logger", "vllm.lora", "vllm.lora.request", "vllm.lora.resolver"):
        monkeypatch.setitem(sys.modules, name, MagicMock(LoRAResolver=object))
    monkeypatch.setitem(sys.modules, "massloop_gpus", massloop_gpus)
    loaded = runpy.run_path(str(PLUGIN_FOLDER / "massloop_vllm.py"))
    return loaded["Middleware"].__call__.__globals__
