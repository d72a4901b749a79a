"""The command that starts vLLM as a config needs it."""

import json
import math
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from massloop.adapters.models.files import ModelFiles, read_model_files
from massloop.adapters.models.plugin.massloop_gpus import Gpu, visible_gpus
from massloop.adapters.models.template import TOOLS_TEMPLATE
from massloop.domain.names import base_name
from massloop.domain.settings import Settings

LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
MEMORY_SHARE = 0.92
"""vLLM's own default."""
SMALL_CARD_BYTES = 32 << 30
_CUDA_BYTES = 1 << 30
"""What a process takes on a card before vLLM looks at the free memory."""
NO_SLEEP = "--no-enable-sleep-mode"
PARSER_PLUGIN = Path(__file__).with_name("vllm_parser.py")
PLUGIN_FOLDER = Path(__file__).with_name("plugin")

# A template's tool format, by text that only templates of that format hold. The first match wins.
_TOOL_PARSERS = {
    "<function=": "qwen3_coder",
    "<arg_key>": "glm47",
    "<tool_call>": "massloop",
    "[TOOL_CALLS]": "mistral",
    "<|start_header_id|>": "llama3_json",
}


@dataclass(frozen=True)
class MergedBase:
    digest: str
    folder: Path


def vllm_command(
    settings: Settings,
    host: str,
    port: int,
    cache: Path,
    python: str | None = None,
    merged: MergedBase | None = None,
    extra: Sequence[str] = (),
) -> tuple[list[str], dict[str, str]]:
    """The arguments, and the variables to add to the environment. `extra` overrides the rest.

    It runs `vllm` from PATH, or the vLLM that is installed for `python`.
    """
    model = settings.model
    weights, revision = (str(merged.folder), None) if merged else (model.weights, model.revision)
    files = read_model_files(weights, revision)
    module = ["-m", "vllm.entrypoints.openai.api_server", "--model"]
    argv = [python, *module] if python else ["vllm", "serve"]
    # A merged base must not answer to the original's name.
    names = [base_name(merged.digest)] if merged else [model.name, base_name()]
    argv += [weights, "--served-model-name", *names]
    argv += ["--host", host, "--port", str(port)]
    # The model's own context may need more memory than the card has. Runs ask what it came to.
    argv += ["--max-model-len", str(model.context_tokens or "auto")]
    if (share := _memory_share(gpus := visible_gpus())) < MEMORY_SHARE:
        argv += ["--gpu-memory-utilization", str(share)]
    # Otherwise the model's own sampling defaults fill in whatever the config leaves off.
    argv += ["--generation-config", "vllm"]
    # A model that is free to write whitespace may write nothing else.
    bounded = {"backend": "xgrammar", "disable_any_whitespace": True}
    argv += ["--structured-outputs-config", json.dumps(bounded), *_template_flags(files)]
    if revision:
        argv += ["--revision", revision, "--tokenizer-revision", revision]
    environment = {"VLLM_NO_USAGE_STATS": "1", "VLLM_CACHE_ROOT": str(cache.resolve() / "vllm")}
    argv += ["--middleware", "massloop_vllm.Middleware"]
    paths = filter(None, [str(PLUGIN_FOLDER), os.environ.get("PYTHONPATH")])
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    # In the environment, since any user can read a process's arguments.
    if model.names_key and (key := os.environ.get(model.api_key_env, "").strip()):
        environment["VLLM_API_KEY"] = key
    if settings.training.enabled:
        rank = str(_max_rank(settings))
        # A generation and its parent are compared side by side, or in turns on a small card.
        crowded = int(rank) > 128 and any(0 < gpu.total_bytes < SMALL_CARD_BYTES for gpu in gpus)
        argv += ["--enable-lora", "--max-lora-rank", rank, "--max-loras", "1" if crowded else "2"]
        fetcher = [sys.executable, "-P", "-m", "massloop.adapters.models.fetch_adapters", rank]
        environment |= {
            "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True",
            "MASSLOOP_FETCHER": json.dumps([*fetcher, merged.digest] if merged else fetcher),
        }
        if gpus and settings.training.device != "cpu" and NO_SLEEP not in extra:
            argv += ["--enable-sleep-mode"]
            environment["MASSLOOP_GPUS"] = " ".join(gpu.uuid for gpu in gpus)
    return [*argv, *extra], environment


def _memory_share(gpus: Sequence[Gpu]) -> float:
    """vLLM refuses to start if less than its share is free, as on a card that drives a screen."""
    if not gpus or not gpus[0].total_bytes:
        return MEMORY_SHARE
    share = (gpus[0].free_bytes - _CUDA_BYTES) / gpus[0].total_bytes
    return max(math.floor(share * 100) / 100, 0.1)


def _template_flags(files: ModelFiles) -> list[str]:
    flags = ["--enable-auto-tool-choice", "--tool-strict-level", "parameter"]
    if not files.has_own_template:
        flags += ["--chat-template", str(TOOLS_TEMPLATE)]
    elif "<think>" in files.template and files.architecture.startswith("qwen3"):
        flags += ["--reasoning-parser", "qwen3"]
    # With no match, vLLM refuses to start until the user adds --tool-call-parser.
    parser = next((name for text, name in _TOOL_PARSERS.items() if text in files.template), None)
    if parser == "massloop":
        flags += ["--tool-parser-plugin", str(PARSER_PLUGIN)]
    return [*flags, "--tool-call-parser", parser] if parser else flags


def _max_rank(settings: Settings) -> int:
    """vLLM sets memory aside by rank. With no limit given, it gets what the last cycle needs."""
    needed = settings.training.max_rank
    if settings.generations and "max_rank" not in settings.training.model_fields_set:
        needed = min(needed, settings.training.rank * settings.generations)
    return min(rank for rank in LORA_RANKS if rank >= needed)
