"""Loads the base model for training, on the best hardware at hand."""

import hashlib
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from huggingface_hub import snapshot_download
from transformers.distributed import DistributedConfig
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file

from massloop.adapters.gpus.kernels import kernels_for, require_kernels
from massloop.adapters.gpus.usable import ON_THE_CPU, require_gpus
from massloop.domain.documents import digest_of
from massloop.errors import FatalError

READ_BY_MAMBA = ("out_proj", "x_proj", "dt_proj")
"""Its kernels take these layers' weights and never call them, so a LoRA there would do nothing."""
SHARD_SIZE = "2GB"
SMALL_FILES = ("*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken")


@dataclass(frozen=True)
class Hardware:
    gpu: bool
    bf16: bool


def choose_hardware(device: str, gpus: int = 0) -> Hardware:
    """Without its own instructions bf16 is emulated, and slower than fp32."""
    if device == "cuda" or (device == "auto" and (gpus or torch.cuda.is_available())):
        index = int(os.environ.get("LOCAL_RANK", 0))
        try:
            require_gpus(max(gpus, index + 1), index)
        except FatalError as error:
            raise FatalError(f"{error} {ON_THE_CPU}") from error
        torch.cuda.set_device(index)
        return Hardware(gpu=True, bf16=torch.cuda.is_bf16_supported(including_emulation=False))
    cpu = torch.cpu.get_capabilities()
    return Hardware(gpu=False, bf16=bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16")))


def load_base(
    name: str,
    revision: str | None,
    hardware: Hardware,
    *,
    quantised: bool = False,
    sharded: bool = False,
) -> torch.nn.Module:
    """The model as the class that its config names, which is the one that vLLM serves.

    AutoModelForCausalLM lifts the language model out of one that also sees images. An adapter
    with those shorter layer names loads in vLLM, and changes nothing.
    """
    dtype = torch.bfloat16 if hardware.bf16 else torch.float32
    try:
        config = transformers.AutoConfig.from_pretrained(name, revision=revision)
        options = _placement(hardware, sharded)
        if hardware.gpu:
            require_kernels(kernels_for(config.to_dict()))
        if quantised:
            options["quantization_config"] = _nf4(config, dtype)
        named: Any = getattr(transformers, (config.architectures or [""])[0], None)
        model: torch.nn.Module = (named or transformers.AutoModelForCausalLM).from_pretrained(
            name, revision=revision, use_safetensors=True, dtype=dtype, **options
        )
    except (OSError, ValueError) as error:
        raise FatalError(
            f"cannot load the weights of {name}: {str(error).splitlines()[0]} "
            "Training needs them as safetensors, in a folder or on the Hugging Face hub."
        ) from error
    if sharded:
        model.requires_grad_(False)  # Later, PEFT would freeze only a weight's gathered copy.
        _compute_buffers(model, named or transformers.AutoModelForCausalLM.from_config, config)
    for layer in model.modules():
        # On such a CPU, bitsandbytes repacks a layer that replies, and it then has no gradient.
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False  # type: ignore[assignment]
    return model


def _placement(hardware: Hardware, sharded: bool) -> dict[str, Any]:
    if sharded:
        # Each process reads only its own shards. Accelerate's FSDP plug-in would load the whole
        # model first, and does nothing on CPUs, where this is tested.
        size = torch.distributed.get_world_size()
        return {"distributed_config": DistributedConfig(fsdp_size=size)}
    if not hardware.gpu:
        return {"device_map": {"": "cpu"}}
    alone = not torch.distributed.is_initialized()
    return {"device_map": "balanced" if alone else {"": torch.cuda.current_device()}}


def _compute_buffers(model: torch.nn.Module, build: Any, config: Any) -> None:
    """Sharded loading leaves some that no file holds, such as Falcon-H1's scales, unset."""
    with init_empty_weights(include_buffers=False):
        fresh = build(config)
    stored = fresh.state_dict().keys()
    for name, buffer in fresh.named_buffers():
        if name not in stored:
            model.get_buffer(name).copy_(buffer)


def _nf4(config: Any, dtype: torch.dtype) -> Any:
    import_module("bitsandbytes")  # Its absence is explained as any other package's is.
    mamba = "mamba_ssm" in kernels_for(config.to_dict())
    return transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        llm_int8_skip_modules=["lm_head", *READ_BY_MAMBA] if mamba else None,
    )


def linear_layers(model: Any) -> dict[str, torch.nn.Linear]:
    """The language model's linear layers but for the output head, by their full names."""
    wanted = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    unreached = READ_BY_MAMBA if "mamba_ssm" in kernels_for(model.config.to_dict()) else ()
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and module in wanted
        if name.rpartition(".")[2] not in unreached
    }


def save_base(model: Any, name: str, revision: str | None, folder: Path) -> None:
    """The model's weights, with the original's config, tokenizer and template as they are."""
    model.save_pretrained(folder, max_shard_size=SHARD_SIZE)
    source = Path(name)
    if not source.is_dir():
        # Serving reads files that training does not, such as an image processor's.
        with suppress(OSError):
            snapshot_download(name, revision=revision, allow_patterns=list(SMALL_FILES))
        source = Path(cached_file(name, CONFIG_NAME, revision=revision)).parent
    for path in (path for pattern in SMALL_FILES for path in source.glob(pattern)):
        if not path.name.endswith(".index.json"):
            shutil.copyfile(path, folder / path.name)


def weights_digest(name: str, revision: str | None) -> str:
    """The SHA-256 of what `sha256sum *.safetensors` prints in the folder of a loaded model."""
    found = (
        cached_file(
            name,
            file,
            revision=revision,
            local_files_only=True,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )
        for file in (SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME)
    )
    listing = ""
    for path in sorted(Path(next(filter(None, found))).parent.glob("*.safetensors")):
        with path.open("rb") as file:
            listing += f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n"
    return digest_of(listing.encode())
