"""A machine with GPUs as far as nvidia-smi says, and the sizes of real models."""

import json
import os
import shutil

QWEN3_8B = {"model_type": "qwen3", "hidden_size": 4096, "intermediate_size": 12288, "head_dim": 128}
QWEN3_8B |= {"num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8}
QWEN3_8B |= {"vocab_size": 151936, "tie_word_embeddings": False}
LLAMA_70B = QWEN3_8B | {"model_type": "llama", "hidden_size": 8192, "intermediate_size": 28672}
LLAMA_70B |= {"num_hidden_layers": 80, "num_attention_heads": 64, "vocab_size": 128256}


def plug_in(monkeypatch, folder, *mebibytes, driver="470.82.01", generation="8.9"):
    cards = "".join(f"{n}, GPU-{n}, {size}, {size}\\n" for n, size in enumerate(mebibytes))
    program = folder / "bin" / "nvidia-smi"
    program.parent.mkdir(exist_ok=True)
    program.write_text(
        f'#!/bin/sh\ncase "$1" in\n*driver_version) echo {driver};;\n'
        f"*compute_cap) echo {generation};;\n*) printf '{cards}';;\nesac\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def sized_as(config, model, folder):
    """That model's tokenizer under this config, with no weights."""
    shutil.copytree(model, folder, ignore=shutil.ignore_patterns("model.*"))
    (folder / "config.json").write_text(json.dumps(config))
    return folder
