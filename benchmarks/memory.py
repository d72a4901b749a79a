"""The memory estimate beside what training takes on a CPU: python -m benchmarks.memory

Each case trains a small random model as a GPU would, with gradient checkpointing. What is measured
is the rise in the process's peak resident size over that after a tiny training, loading aside.
CUDA's own memory, its kernels' workspaces and the fused kernels of hybrids are not measured.
"""

import gc
import json
import multiprocessing
import os
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

from massloop.adapters.gpus.memory import Load, tensor_bytes
from massloop.adapters.gpus.shape import shape_of
from massloop.domain.dataset import WINDOWS_FILE, Window
from massloop_trainer.spec import Spec
from tests.support.tiny_model import make_tiny_model

LOW, HIGH = 0.9, 1.3
"""Of the estimate over the measurement."""
SIZES = {"model_type": "qwen3", "hidden_size": 256, "intermediate_size": 768, "vocab_size": 2_048}
SIZES |= {"num_hidden_layers": 6, "num_attention_heads": 4, "num_key_value_heads": 1}
SIZES |= {"head_dim": 64}
WIDE = {"hidden_size": 1_024, "intermediate_size": 3_072, "num_attention_heads": 16}
WIDE |= {"num_key_value_heads": 4, "num_hidden_layers": 4}
EXPERTS = {"model_type": "qwen3_moe", "num_experts": 16, "num_experts_per_tok": 4}
EXPERTS |= {"moe_intermediate_size": 128}
CASES = {
    # The model's sizes, the training's settings, a window's tokens, and whether it is in bf16.
    "long window": ({}, {}, 3_072, False),
    "long window, bf16": ({}, {}, 1_536, True),
    "Llama, wider MLP": ({"model_type": "llama", "intermediate_size": 1_536}, {}, 1_536, False),
    "preference": ({"num_hidden_layers": 16}, {"objective": "dpo"}, 1_100, False),
    "experts": (EXPERTS, {}, 2_048, False),
    "large vocabulary": ({"vocab_size": 32_000}, {}, 512, False),
    "large weights": (WIDE, {"rank": 64}, 128, False),
    "large weights, QLoRA": (WIDE, {"quantization": "nf4"}, 128, False),
}


def resident(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def train(folder: Path, sizes: dict, settings: dict, tokens: int, bf16: bool) -> Load:
    import torch
    import transformers

    from massloop_trainer import fitting
    from massloop_trainer.base import Hardware

    config = transformers.AutoConfig.for_model(**sizes)
    dtype = torch.bfloat16 if bf16 else torch.float32
    make_tiny_model(folder)
    transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(folder)
    window = {"task_id": "t", "orchestrator": True, "supervised": [(max(1, tokens - 511), tokens)]}
    windows = (
        Window(split=split, token_ids=torch.randint(3, 300, (tokens,)).tolist(), **window)
        for split in ("train", "rejected")
    )
    (folder / WINDOWS_FILE).write_text("".join(each.to_json() + "\n" for each in windows))
    # The second step is the first with the optimiser's state.
    training = {"steps": 2, "windows_per_step": 1, **settings}
    spec = Spec(base=str(folder), training=training, seed=0, dataset=folder, output=folder / "out")
    arguments, load = fitting.trainer_arguments, fitting.load_base

    def copied(*given: object, **named: object) -> object:
        """As onto a GPU. Until then the whole file is mapped, and counts as resident."""
        model = load(*given, **named)
        for weight in model.parameters():
            weight.data = weight.data.clone()
        return model

    def as_for_a_gpu(*given: object, **named: object) -> object:
        gc.collect()
        Path("/proc/self/clear_refs").write_text("5")
        made = arguments(*given, **named)
        made.activation_checkpointing = True
        return made

    with (
        patch.object(fitting, "trainer_arguments", as_for_a_gpu),
        patch.object(fitting, "load_base", copied),
        patch.object(fitting, "choose_hardware", lambda *_: Hardware(gpu=False, bf16=bf16)),
        redirect_stdout(None),
    ):
        fitting.fit(spec, lambda _: None)
    shape = shape_of(json.loads((folder / "config.json").read_text()))
    return Load(shape, spec.training, tokens, bf16=bf16)


def measure(name: str) -> tuple[float, int]:
    sizes, settings, tokens, bf16 = CASES[name]
    tiny = {"num_hidden_layers": 1, "vocab_size": 320}
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        train(Path(first), SIZES | sizes | tiny, settings, 64, bf16)
        gc.collect()
        before = resident("VmRSS")
        load = train(Path(second), SIZES | sizes, settings, tokens, bf16)
        return tensor_bytes(load), resident("VmHWM") - before


def main() -> int:
    # So that a freed tensor leaves the process at once.
    os.environ.update(MALLOC_MMAP_THRESHOLD_="16384", OMP_NUM_THREADS="1")
    ratios = []
    print(f"{'':24}{'estimate':>10}{'measured':>10}{'ratio':>7}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for name in sys.argv[1:] or CASES:
            estimate, measured = pool.submit(measure, name).result()
            ratios.append(estimate / measured)
            print(f"{name:24}{estimate / 1e6:7.0f} MB{measured / 1e6:7.0f} MB{ratios[-1]:7.2f}")
    return 0 if min(ratios) >= LOW and max(ratios) <= HIGH else 1


if __name__ == "__main__":
    sys.exit(main())
