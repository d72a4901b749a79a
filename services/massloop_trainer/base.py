"""Loads the base model for training, on the best hardware at hand."""

import hashlib
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file

from massloop.domain.documents import digest_of
from massloop.errors import FatalError

# The others wait while the first process writes a merged base.
MEETING_TIME = timedelta(hours=2)
SHARD_SIZE = "2GB"
SMALL_FILES = ("*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken")


@dataclass(frozen=True)
class Hardware:
    gpu: bool
    bf16: bool


def choose_hardware(device: str) -> Hardware:
    """Without its own instructions bf16 is emulated, and slower than fp32."""
    if device != "cpu" and torch.cuda.is_available():
        return Hardware(gpu=True, bf16=torch.cuda.is_bf16_supported(including_emulation=False))
    if device == "cuda":
        raise FatalError(
            "training.device is cuda, but PyTorch sees no GPU. "
            "Install a CUDA build of PyTorch, or set training.device to cpu."
        )
    cpu = torch.cpu.get_capabilities()
    return Hardware(gpu=False, bf16=bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16")))


def join_processes(count: int, hardware: Hardware, meeting: Path) -> int:
    """This process's rank among those that torchrun has started."""
    if count == 1:
        return 0
    rank = int(os.environ["RANK"])
    if hardware.gpu and count > torch.cuda.device_count():
        raise FatalError(
            f"{count} training processes need a GPU each, and there are "
            f"{torch.cuda.device_count()}. Lower MASSLOOP_TRAINING_PROCESSES."
        )
    if hardware.gpu:
        torch.cuda.set_device(rank)
    torch.distributed.init_process_group(
        "nccl" if hardware.gpu else "gloo",
        init_method=meeting.as_uri(),
        rank=rank,
        world_size=count,
        timeout=MEETING_TIME,
    )
    return rank


def load_base(name: str, revision: str | None, hardware: Hardware) -> torch.nn.Module:
    """The model as the class that its config names, which is the one that vLLM serves.

    AutoModelForCausalLM lifts the language model out of one that also sees images. An adapter
    with those shorter layer names loads in vLLM, and changes nothing.
    """
    # One process spreads the model over all GPUs. Of several, each has the whole on its own.
    gpus = {"": torch.distributed.get_rank()} if torch.distributed.is_initialized() else "balanced"
    try:
        config = transformers.AutoConfig.from_pretrained(name, revision=revision)
        named: Any = getattr(transformers, (config.architectures or [""])[0], None)
        model: torch.nn.Module = (named or transformers.AutoModelForCausalLM).from_pretrained(
            name,
            revision=revision,
            use_safetensors=True,
            dtype=torch.bfloat16 if hardware.bf16 else torch.float32,
            device_map=gpus if hardware.gpu else None,
        )
    except (OSError, ValueError) as error:
        raise FatalError(
            f"cannot load the weights of {name}: {str(error).splitlines()[0]} "
            "Training needs them as safetensors, in a folder or on the Hugging Face hub."
        ) from error
    return model


def linear_layers(model: Any) -> dict[str, torch.nn.Linear]:
    """The language model's linear layers but for the output head, by their full names."""
    wanted = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and module in wanted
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
