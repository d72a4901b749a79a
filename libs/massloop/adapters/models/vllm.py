"""The command that starts vLLM as a config needs it."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from massloop.adapters.models.files import ModelFiles, read_model_files
from massloop.adapters.models.template import TOOLS_TEMPLATE
from massloop.domain.names import base_name
from massloop.domain.settings import Settings

LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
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
) -> tuple[list[str], dict[str, str]]:
    """The arguments, and the variables to add to the environment. Later arguments override these.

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
    argv += ["--max-model-len", str(model.context_tokens or files.context_tokens)]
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
        # A generation and its parent are compared side by side.
        argv += ["--enable-lora", "--max-loras", "2", "--max-lora-rank", rank]
        fetcher = [sys.executable, "-P", "-m", "massloop.adapters.models.fetch_adapters", rank]
        environment |= {
            "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True",
            "MASSLOOP_FETCHER": json.dumps([*fetcher, merged.digest] if merged else fetcher),
        }
    return argv, environment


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
