"""The fused kernels that a model's recurrent layers need on a GPU.

Transformers decides once, as it imports a model's code: a package that fails to import, for any
reason, is replaced by a loop in PyTorch that takes many times the memory and the time.
"""

import re
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from massloop.domain.documents import JsonObject, clip
from massloop.errors import FatalError


@dataclass(frozen=True)
class Kernels:
    distribution: str
    modules: tuple[str, ...]
    install: str


# causal_conv1d is used if it is there. Without it, PyTorch's own convolution is still one kernel.
PACKAGES = {
    "fla": Kernels(
        "flash-linear-attention",
        ("fla.ops.gated_delta_rule", "fla.ops.kda"),
        "Run `make gpu` in massloop's source folder",
    ),
    "mamba_ssm": Kernels(
        "mamba-ssm",
        ("mamba_ssm.ops.triton.ssd_combined", "mamba_ssm.ops.selective_scan_interface"),
        "With CUDA's compiler, run `pip install --no-build-isolation causal-conv1d mamba-ssm`",
    ),
}
NO_BITSANDBYTES = (
    "training.quantization needs bitsandbytes. "
    'Run pip install ".[gpu]" in massloop\'s source folder.'
)
FALLBACK = re.compile(r'use_kernel_func_from_hub_with_fallback\(\s*"\w+",\s*"(\w+)"')
_ATTENTION = {"attention", "full_attention", "sliding_attention"}


def kernels_for(config: JsonObject) -> list[str]:
    """Read from the model's code in Transformers, so that a new family needs no entry here."""
    whole: Any = config
    kinds = (whole.get("text_config") or whole).get("layer_types")
    found = find_spec("transformers")
    if (kinds and set(kinds) <= _ATTENTION) or not (found and found.origin):
        return []
    family = re.sub(r"\W", "_", whole.get("model_type", "")).removesuffix("_text")
    files = (
        Path(found.origin).with_name("models").glob(f"{family}/modeling_*.py" if family else "-")
    )
    named = {name for file in files for name in FALLBACK.findall(file.read_text(encoding="utf-8"))}
    return sorted(named & PACKAGES.keys())


def require_kernels(packages: list[str]) -> None:
    """Imports PyTorch."""
    for kernels in map(PACKAGES.__getitem__, packages):
        try:
            for module in kernels.modules:
                import_module(module)
        except Exception as error:
            raise FatalError(
                f"on a GPU this model needs the fused kernels of {kernels.distribution}, without "
                "which training takes many times the memory and the time. They cannot be imported: "
                f"{clip(str(error), 300)}. {kernels.install}."
            ) from error
